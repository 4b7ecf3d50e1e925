"""From a workload to what its C function consists of: a name, parameters, and launches."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

from ckgen.catalog.workloads import Workload, problem_of
from ckgen.errors import CkgenError, InputError
from ckgen.export.fitting import COUNTS, fit
from ckgen.export.printing import Printer
from ckgen.kernels.instances import Instance
from ckgen.problems.problem import Problem
from ckgen.runtime.registry import Registry

_MOST_BYTES = 2**48  # of a tensor with open rows: any address space, and far from overflow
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
    special: Mapping[int, list[CTask] | None]  # for 0 and 1 rows, whose form differs; None if refused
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
    row, operator, placed = workload.row, workload.problem.operator, workload.problem.space.axes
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
    return {**row, **changed}


def function_of(workload: Workload, registry: Registry, open_rows: bool, pattern: str = "*") -> CFunction:
    problem = workload.problem
    special: dict[int, list[CTask] | None] = {}
    problems, most_rows = {0: problem}, None
    if open_rows:
        typical = max(2, workload.row["shape"][0])
        problem = problem_of(with_rows(workload, typical))
        try:
            problems = {count: problem_of(with_rows(workload, count)) for count in COUNTS}
        except InputError as error:
            raise InputError(f"the rows cannot be left open: {error}") from None
        reach = max(max(s.size, s.span[1] - s.span[0]) for s in problems[COUNTS[-1]].tensors.values())
        most_rows = max(typical, _MOST_BYTES // max(1, reach // COUNTS[-1]))
    chosen = {problem.op: _steady(registry, problem, problems, pattern)}
    tasks = []
    for planned in registry.plan(problem, chosen[problem.op]).tasks:
        main = planned.problem.op == problem.op
        own: dict[int, Any] = {count: p if main else p.second_reduction for count, p in problems.items()}
        instance = chosen.setdefault(planned.problem.op, _steady(registry, planned.problem, own))
        if planned.problem.has_work:
            tasks.append(_task(instance, own, problem))
    for count in (0, 1) if open_rows else ():
        try:
            special[count] = list(_special(problem_of(with_rows(workload, count)), chosen, registry))
        except CkgenError:
            special[count] = None
    prefix = "param_" if problem.operator.formula else ""  # a functor's names may be C's keywords
    return CFunction(
        name_of(workload, open_rows),
        list(_tensors(problems)),
        {_parameter(prefix + name): value for name, value in problem.scalars.items()},
        "double" if problem.dtypes["compute"] == "f64" else "float",
        most_rows,
        special,
        tasks,
    )


def _steady(
    registry: Registry, problem: Problem, counted: Mapping[int, Problem], pattern: str = "*"
) -> Instance:
    """The best that also takes 2 and 3 rows: one that needs an even number would refuse most calls."""
    few = [counted[count] for count in (2, 3) if count in counted]
    supported = registry.supported(problem) or [registry.select(problem)]  # which raises, saying why
    if not (named := [instance for instance in supported if fnmatchcase(instance.name, pattern)]):
        raise InputError(f"no instance that supports it matches {pattern}")
    return next((instance for instance in named if all(map(instance.supports, few))), named[0])


def _special(problem: Problem, chosen: Mapping[str, Instance], registry: Registry) -> Iterator[CTask]:
    def kept(part: Problem) -> Instance | None:
        return chosen[part.op] if part.op in chosen and chosen[part.op].supports(part) else None

    for planned in registry.plan(problem, kept(problem)).tasks:
        if planned.problem.has_work:
            yield _task(kept(planned.problem) or planned.instance, {0: planned.problem}, problem)


def _task(instance: Instance, problems: Mapping[int, Problem], whole: Problem) -> CTask:
    recipe, printer = instance.recipe, Printer(instance, problems)
    present, names = next(iter(problems.values())).tensors, [operand.name for operand in whole.operands]
    rules = {" ".join(rule.holds.split()): printer.word(f"not ({rule.holds})") for rule in recipe.rules}
    steps = {}
    for index, step in enumerate(recipe.steps):
        if (when := printer.word(step.when)) != "0":
            steps[index] = [when, *map(printer.word, (step.blocks, step.threads, step.shared, step.cluster))]
    return CTask(
        instance,
        printer.variables,
        {text: broken for text, broken in rules.items() if broken != "0"},
        [names.index(name) if name in present else None for name in recipe.pointers],
        [list(whole.scalars).index(name) for name in recipe.scalars],
        {re.sub(r"\W", "_", name): printer.words(text) for name, text in recipe.arguments.items()},
        steps,
        printer.word(recipe.workspace),
    )


def _parameter(name: str) -> str:
    return f"{name}_" if name in _OWN_PARAMETERS else name


def _tensors(problems: Mapping[int, Problem]) -> Iterator[Tensor]:
    first = next(iter(problems.values()))
    for operand in first.operands:
        specs = {count: problem.tensors[operand.name] for count, problem in problems.items()}
        shape, strides = (
            fit(f"the {what} of {operand.name}", {count: getattr(s, what) for count, s in specs.items()})
            for what in ("shape", "strides")
        )
        spec = first.tensors[operand.name]
        lengths, steps = (", ".join(str(n).strip("()") for n in values) for values in (shape, strides))
        yield Tensor(
            _parameter(operand.field),
            f"{spec.dtype} [{lengths}], strides [{steps}], aligned to {spec.alignment} bytes",
            operand.written,
            spec.alignment,
            (shape != spec.shape) if spec.size else 2**62,
        )
