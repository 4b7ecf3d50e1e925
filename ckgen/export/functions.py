"""From a workload to what its C function consists of: a name, parameters, and launches."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

from ckgen.catalog.workloads import Workload, problem_of
from ckgen.errors import CkgenError, InputError
from ckgen.export.printing import Printer
from ckgen.kernels.instances import Instance
from ckgen.language.integers.symbols import Count, Symbol
from ckgen.problems.openings import Opening, first_axis
from ckgen.problems.problem import Problem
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
    pointers: list[int | None]  # places among the function's tensors
    scalars: list[int]
    arguments: Mapping[str, list[str]]
    steps: Mapping[int, list[str]]  # when, blocks, threads, shared, cluster
    workspace: str


@dataclass(frozen=True)
class CFunction:
    name: str  # without the prefix
    tensors: list[Tensor]
    scalars: Mapping[str, float]  # by parameter, with the workload's values
    real: str  # their C type
    most_rows: int | None  # None if the rows are fixed
    special: Mapping[int, list[CTask] | None]  # for counts whose form differs; None if refused
    tasks: list[CTask]

    @property
    def instances(self) -> list[Instance]:
        cases = (self.tasks, *filter(None, self.special.values()))
        return list(dict.fromkeys(task.instance for tasks in cases for task in tasks))


def same_tensors(a: Workload, b: Workload, open_rows: bool) -> bool:
    first, second = (problem_of(with_rows(w, 2)) if open_rows else w.problem for w in (a, b))
    return first.tensors == second.tensors and first.space == second.space


def name_of(workload: Workload, open_rows: bool) -> str:
    """docs/export.md states the rule, and users' programs depend on it."""
    ignored = {"set", "open_rows", *workload.problem.scalars}
    given = with_rows(workload, "n") if open_rows else workload.row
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


def with_rows(workload: Workload, count: Any) -> dict[str, Any]:
    """The row with another leading length, also in the other shapes that it spells out."""
    row = workload.row
    operator = workload.problem.operator
    placed = workload.problem.space.axes
    if not (lead := row["shape"]):
        raise InputError("the rows cannot be left open, since the shape has no axis")

    def resized(name: str, shape: list[int]) -> list[Any]:
        if name in placed:
            axis = placed.get(operator.lead.name, (0,))[0]
            return [count if a == axis else n for a, n in zip(placed[name], shape, strict=True)]
        follows = name == operator.lead.name or (len(shape) == len(lead) and shape[0] == lead[0] != 1)
        return [count, *shape[1:]] if follows else shape

    changed: dict[str, Any] = {"shape": [count, *lead[1:]]}
    if isinstance(row.get("other"), list):
        second = next(o for o in operator.inputs if o.spans == "all" and o != operator.lead)
        changed["other"] = resized(second.name, row["other"])
    if "operands" in row:
        changed["operands"] = {
            name: fields | {"shape": resized(name, fields["shape"])} if "shape" in (fields or ()) else fields
            for name, fields in row["operands"].items()
        }
    for operand in workload.problem.operands:
        if operand.is_table:  # Its entries do not follow the rows.
            fields = row.get("operands", {}).get(operand.name, {})
            shape = list(workload.problem.tensors[operand.name].shape)
            changed["operands"] = changed.get("operands", {}) | {operand.name: fields | {"shape": shape}}
    return {**row, **changed}


def function_of(workload: Workload, registry: Registry, open_rows: bool, pattern: str = "*") -> CFunction:
    typical = problem = registry.prepare(workload.problem)
    few: list[Problem] = []
    count = None
    if open_rows:
        typical = registry.prepare(problem_of(with_rows(workload, max([2, *workload.row["shape"][:1]]))))
        try:
            few = [problem_of(with_rows(workload, rows)) for rows in (2, 3)]
            count, problem = _opened(workload, typical)
        except (InputError, TypeError) as error:
            raise InputError(f"the rows cannot be left open: {error}") from None
    chosen = {problem.op: _steady(registry, typical, few, pattern)}
    tasks = []
    for planned in registry.plan(typical, chosen[problem.op]).tasks:
        is_main = planned.problem.op == problem.op
        part, *few_parts = (
            (whole if is_main else whole.second_reduction) or whole for whole in (problem, *few)
        )
        source = registry if is_main else registry.source_of_second(planned.problem)
        instance = chosen.setdefault(part.op, _steady(source, planned.problem, few_parts))
        if planned.problem.has_work:
            tasks.append(_task(instance, part, problem))
    special: dict[int, list[CTask] | None] = {}
    for rows in _special_counts(count) if count else ():
        try:
            special[rows] = list(_special(problem_of(with_rows(workload, rows)), chosen, registry))
        except CkgenError:
            special[rows] = None
    prefix = "param_" if problem.operator.formula else ""  # a user's names may be C's keywords
    return CFunction(
        name_of(workload, open_rows),
        list(_tensors(problem)),
        {_parameter(prefix + name): value for name, value in problem.scalars.items()},
        "double" if problem.dtypes["compute"] == "f64" else "float",
        count.high if count else None,
        special,
        tasks,
    )


def _opened(workload: Workload, typical: Problem) -> tuple[Count, Problem]:
    """The problem in terms of a count from 2 on. Strides that the row spells out stay as they are."""
    lead = typical.operator.lead.name
    spelt = {name for name, fields in workload.row.get("operands", {}).items() if "strides" in (fields or ())}
    spelt |= {lead} if "strides" in workload.row else set()
    axis = first_axis(typical)
    if typical.space.broadcast:
        axis += len(typical.space.shape) - len(typical.tensors[lead].shape)
    opening = Opening(typical, axis, strides_fixed=spelt)
    most_rows = opening.most_rows()
    opening.at(most_rows)  # which refuses an output whose fixed strides would make it overlap itself
    count = Count(2, max(3, most_rows), typical=most_rows)
    return count, opening.at(count.symbol)


def _special_counts(count: Count) -> list[int]:
    """0 and 1, and any count at which a length or a stride happens to equal another."""
    counts = {0, 1}
    for guard in count.guards:
        gap = guard.operands[0] - guard.operands[-1]
        if guard.kind != "!=" or not isinstance(gap, Symbol) or gap.kind != "line":
            raise InputError(f"the rows cannot be left open, since the launch takes its form from {guard}")
        slope, offset = gap.operands
        counts |= set() if offset % slope else {-offset // slope}
    return sorted(counts)


def _steady(registry: Selector, problem: Problem, few: Sequence[Problem], pattern: str = "*") -> Instance:
    """The best that also takes 2 and 3 rows: one that needs an even number would refuse most calls."""
    supported = registry.supported(problem) or [registry.select(problem)]  # which raises, saying why
    if not (named := [instance for instance in supported if fnmatchcase(instance.name, pattern)]):
        raise InputError(f"no instance that supports it matches {pattern}")
    return next((instance for instance in named if all(map(instance.supports, few))), named[0])


def _special(problem: Problem, chosen: Mapping[str, Instance], registry: Registry) -> Iterator[CTask]:
    def kept(part: Problem) -> Instance | None:
        return chosen[part.op] if part.op in chosen and chosen[part.op].supports(part) else None

    for planned in registry.plan(problem, kept(problem)).tasks:
        if planned.problem.has_work:
            yield _task(kept(planned.problem) or planned.instance, planned.problem, problem)


def _task(instance: Instance, problem: Problem, whole: Problem) -> CTask:
    recipe = instance.recipe
    printer = Printer(instance, problem)
    names = [operand.name for operand in whole.operands]
    rules = {" ".join(rule.holds.split()): printer.word(f"not ({rule.holds})") for rule in recipe.rules}
    steps = {}
    for index, step in enumerate(recipe.steps):
        if (when := printer.word(step.when)) != "0":
            steps[index] = [when, *map(printer.word, (step.blocks, step.threads, step.shared, step.cluster))]
    return CTask(
        instance,
        printer.variables,
        {text: broken for text, broken in rules.items() if broken != "0"},
        [names.index(name) if name in problem.tensors else None for name in recipe.pointers],
        [list(whole.scalars).index(name) for name in recipe.scalars],
        {re.sub(r"\W", "_", name): printer.words(text) for name, text in recipe.arguments.items()},
        steps,
        printer.word(recipe.workspace),
    )


def _parameter(name: str) -> str:
    return f"{name}_" if name in _OWN_PARAMETERS else name


def _tensors(problem: Problem) -> Iterator[Tensor]:
    for operand in problem.operands:
        spec = problem.tensors[operand.name]
        follows = any(isinstance(length, Symbol) for length in spec.shape)
        yield Tensor(
            _parameter(operand.field),
            f"{spec.dtype} {[*spec.shape]}, strides {[*spec.strides]}, aligned to {spec.alignment} bytes",
            operand.written,
            spec.alignment,
            follows if spec.size else 2**62,
        )
