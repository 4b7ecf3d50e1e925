"""From a workload to what its C function consists of: a name, parameters, and launches."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

from ckgen.catalog.workload_rows import row_scalars, second_input
from ckgen.catalog.workloads import Workload
from ckgen.errors import CkgenError, InputError
from ckgen.export.overlaps import Overlap, overlaps_in
from ckgen.export.printing import Printer
from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import Sources, parts_with, sources_for
from ckgen.language.integers.symbols import Count, Number, Symbol
from ckgen.problems.openings import FixedRows, Opening, first_axis
from ckgen.problems.problem import Problem
from ckgen.problems.ways import way_like
from ckgen.selection.registry import Registry
from ckgen.selection.selector import Selector

_OWN_PARAMETERS = ("rows", "workspace", "workspace_bytes", "stream")


@dataclass(frozen=True)
class Tensor:
    parameter: str
    description: str
    written: bool
    alignment: int
    least_rows: int  # with fewer it has no element, and may be null


@dataclass(frozen=True)
class CTask:
    """One instance's launches. Every expression is C."""

    instance: Instance
    variables: Mapping[str, str]
    rules: Mapping[str, str]  # by the recipe's text
    pointers: list[str]  # The last is the workspace.
    scalars: list[str]
    arguments: Mapping[str, list[str]]
    steps: Mapping[int, list[str]]  # when, blocks, threads, shared, cluster, phases
    workspace: str


@dataclass(frozen=True)
class CCase:
    """What a function does for some counts of rows."""

    overlaps: list[Overlap]
    tasks: list[CTask]


@dataclass(frozen=True)
class CFunction:
    name: str  # without the prefix
    tensors: list[Tensor]
    scalars: Mapping[str, float]  # by parameter, with the workload's values
    real: str  # their C type
    most_rows: int | None  # None if the rows are fixed
    special: Mapping[int, CCase | None]  # for counts whose form differs; None if refused
    usual: CCase

    @property
    def instances(self) -> list[Instance]:
        cases = (self.usual, *filter(None, self.special.values()))
        return list(dict.fromkeys(task.instance for case in cases for task in case.tasks))


def opening_of(workload: Workload) -> Opening:
    """The row's problem at any leading length. Strides that the row spells out stay fixed where they can."""
    problem = workload.problem
    lead = problem.operator.lead.name
    spelt = {name for name, fields in workload.row.get("operands", {}).items() if "strides" in (fields or ())}
    spelt |= {lead} if "strides" in workload.row else set()
    axis = first_axis(problem)
    if problem.space.broadcast and not (problem.operator.lead.is_table or problem.space.window):
        axis += len(problem.space.shape) - len(problem.tensors[lead].shape)
    free = Opening(problem, axis).followers
    # Fixed strides would make such an output, as column-major scales are, overlap itself.
    growing = {o.name for o in problem.outputs if o.name in free and any(free[o.name].scaled)}
    opening = Opening(problem, axis, strides_fixed=spelt - growing)
    opening.check()
    return opening


def name_of(workload: Workload, opening: Opening | None) -> str:
    """docs/export.md states the rule, and users' programs depend on it."""
    if "export_as" in workload.row:
        return workload.row["export_as"]
    ignored = {"set", "open_rows", *row_scalars(workload.problem.operator)}
    given = _with_open_length(workload.row, opening) if opening else workload.row
    row = {key: value for key, value in given.items() if key not in ignored}
    if workload.problem.functor and not workload.problem.operator.formula and "name" not in row:
        row["functor"] = workload.problem.functor  # a scalar, which the name ignores, may have chosen it
    head = [key for key in ("op", "functor", "name", "dtype", "shape") if key in row]
    parts = [_brief(row[key]) for key in head]
    for key, value in sorted(row.items()):
        if key in ("layout", "epilogue") or isinstance(value, bool):
            parts.append({True: key, False: f"no_{key}"}.get(value, value))
        elif key not in head:
            parts.append(f"{key}_{_brief(value)}")
    return re.sub(r"[^A-Za-z0-9]+", "_", "_".join(parts)).strip("_")


def _brief(value: Any) -> str:
    if isinstance(value, Mapping):
        return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
    return "x".join(map(_brief, value)) if isinstance(value, list) else str(value).replace("-", "m")


def _with_open_length(row: Mapping[str, Any], opening: Opening) -> dict[str, Any]:
    """The row with "n" for that length in each shape that it spells out. A table's shape is always spelt."""

    def shape(name: str) -> list[Any]:
        follower = opening.followers.get(name)
        lengths = enumerate(problem.tensors[name].shape)
        return ["n" if follower and axis == follower.axis else length for axis, length in lengths]

    problem = opening.problem
    operands = dict(row.get("operands", {}))
    for operand in problem.operands:
        if operand.is_table or "shape" in operands.get(operand.name, ()):
            operands[operand.name] = operands.get(operand.name, {}) | {"shape": shape(operand.name)}
    changed: dict[str, Any] = {} if problem.operator.lead.is_table else {"shape": ["n", *row["shape"][1:]]}
    if isinstance(row.get("other"), list) and (second := second_input(problem.operator)):
        changed["other"] = shape(second.name)
    return {**row, **changed} | ({"operands": operands} if operands else {})


def function_of(
    workload: Workload, registry: Registry, opening: Opening | None, pattern: str = "*"
) -> CFunction:
    typical = problem = registry.prepare(workload.problem)
    few: list[Problem] = []
    count = None
    if opening:
        typical, *few = (registry.prepare(opening.at(rows)) for rows in (max(2, opening.count), 2, 3))
        most_rows = opening.most_rows()
        count = Count(2, max(3, most_rows), typical=most_rows)
        try:
            problem = registry.prepare(opening.at(count.symbol))
        except (InputError, TypeError) as error:
            raise FixedRows(error) from None
    main = _steady(registry, typical, few, pattern)
    way = registry.way_with(typical, main)
    try:
        parts = parts_with(main, way_like(way, problem))
    except InputError as error:
        raise FixedRows(error) from None
    others = [part for whole in few for part in parts_with(main, registry.way(whole))]
    chosen = [
        main
        if part is way.main
        else _steady(
            registry.source_of(part, typical), part, [p for p in others if p.operator is part.operator]
        )
        for part in parts_with(main, way)
    ]
    usual = _case(problem, parts, chosen)
    special: dict[int, CCase | None] = {}
    if opening and count:
        for rows in _special_counts(count):
            try:
                special[rows] = _special(opening.at(rows), main, chosen, registry)
            except CkgenError:
                special[rows] = None
    prefix = "param_" if problem.operator.formula else ""  # A user's names may be C's keywords.
    return CFunction(
        name_of(workload, opening),
        list(_tensors(problem)),
        {_parameter(prefix + name): value for name, value in problem.scalars.items()},
        "double" if main.scalar_dtype == "f64" else "float",
        count.high if count else None,
        special,
        usual,
    )


def _special_counts(count: Count) -> list[int]:
    """0 and 1, and any count at which a length or a stride happens to equal another."""
    counts = {0, 1}
    for guard in count.guards:
        gap = guard.operands[0] - guard.operands[-1]
        if guard.kind != "!=" or not isinstance(gap, Symbol) or gap.kind != "line":
            raise FixedRows(f"the launch takes its form from {guard}")
        slope, offset = gap.operands
        counts |= set() if offset % slope else {-offset // slope}
    return sorted(counts)


def _steady(registry: Selector, problem: Problem, few: Sequence[Problem], pattern: str = "*") -> Instance:
    """The best that also takes 2 and 3 rows: one that needs an even number would refuse most calls."""
    supported = registry.supported(problem) or [registry.select(problem)]  # which raises, saying why
    if not (named := [instance for instance in supported if fnmatchcase(instance.name, pattern)]):
        raise InputError(f"no instance that supports it matches {pattern}")
    return next((instance for instance in named if not any(map(instance.why_not, few))), named[0])


def _special(problem: Problem, main: Instance, chosen: Sequence[Instance], registry: Registry) -> CCase:
    """It keeps the instances of the other counts where it can."""
    tasks = registry.plan(problem, None if main.why_not(problem) else main).tasks
    instances = [next((each for each in chosen if not each.why_not(t.problem)), t.instance) for t in tasks]
    return _case(problem, [task.problem for task in tasks], instances)


def _case(whole: Problem, parts: Sequence[Problem], instances: Sequence[Instance]) -> CCase:
    sources = list(sources_for(whole, parts, instances))
    tasks = [_task(*each, whole) for each in zip(instances, parts, sources, strict=True) if each[1].has_work]
    return CCase(list(overlaps_in(whole, sources)) if tasks else [], tasks)


def _task(instance: Instance, problem: Problem, sources: Sources, whole: Problem) -> CTask:
    recipe = instance.recipe
    printer = Printer(instance, problem)
    names = [operand.name for operand in whole.operands]
    rules = {" ".join(rule.holds.split()): printer.word(f"not ({rule.holds})") for rule in recipe.rules}
    steps = {}
    for index, step in enumerate(recipe.steps):
        if (when := printer.word(step.when)) != "0":
            shape = (step.blocks, step.threads, step.shared, step.cluster, step.phases)
            steps[index] = [when, *map(printer.word, shape)]

    def address(source: str | Number | None) -> str:
        if isinstance(source, str):
            return f"address(job, {names.index(source)})"
        return "0" if source is None else f"address(job, {len(names)}) + {printer.number(source)}"

    def scalar(source: str | float) -> str:
        return (
            f"scalar(job, {list(whole.scalars).index(source)})" if isinstance(source, str) else repr(source)
        )

    return CTask(
        instance,
        printer.variables,
        {text: broken for text, broken in rules.items() if broken != "0"},
        [*map(address, (*sources.pointers, sources.workspace))],
        [*map(scalar, sources.scalars)],
        {re.sub(r"\W", "_", name): printer.words(text) for name, text in recipe.arguments.items()},
        steps,
        f"{printer.number(sources.workspace)} + {printer.word(recipe.workspace)}",
    )


def _parameter(name: str) -> str:
    return f"{name}_" if name in _OWN_PARAMETERS else name


def _tensors(problem: Problem) -> Iterator[Tensor]:
    for operand in problem.operands:
        spec = problem.tensors[operand.name]
        follows = any(isinstance(length, Symbol) for length in spec.shape)
        prefix = "out_" if operand.output else "in_"  # A user's names may be C's keywords.
        name = prefix + re.sub(r"\W", "_", operand.name) if problem.operator.formula else operand.field
        yield Tensor(
            _parameter(name),
            f"{spec.dtype} {[*spec.shape]}, strides {[*spec.strides]}, aligned to {spec.alignment} bytes",
            operand.written,
            spec.alignment,
            follows if spec.size else 2**62,
        )
