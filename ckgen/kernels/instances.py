"""An instance: an operator on a kernel, with its dtypes and tile parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

from ckgen.backends import as_found
from ckgen.backends.chips import vendor_of
from ckgen.errors import InputError, unknown
from ckgen.kernels.kernel import KERNELS, Kernel, Parameter, Recipe, Signature
from ckgen.language.expressions import names_in
from ckgen.language.integers.rules import Specialised, evaluate
from ckgen.operators.operator import Operator
from ckgen.operators.roles import unusual_dtypes, with_dtypes
from ckgen.operators.table import find_operator
from ckgen.operators.typed_programs import typed_program
from ckgen.plugins import on_redefinition
from ckgen.problems.problem import Problem
from ckgen.problems.ways import ways_of
from ckgen.tensors.dtypes import BYTES

Value = int | tuple[int, ...]


class ImpossibleTile(InputError):
    """Parameters, each valid, that break one of their kernel's constraints."""

    def __init__(self, cause: str, params: Mapping[str, Value] | None = None) -> None:
        super().__init__(cause)
        self.params = params


class Scope(dict[str, Any]):
    """The names that a recipe's expressions read. Values and terms are computed when first asked for."""

    __slots__ = ("recipe", "terms")

    def __init__(self, recipe: Specialised, terms: Mapping[str, Any]) -> None:
        super().__init__(recipe.constants)
        self.recipe, self.terms = recipe, terms

    def __missing__(self, name: str) -> Any:
        entry = self.recipe.values.get(name)
        self[name] = value = self.terms[name] if entry is None else evaluate(entry[0], self, entry[1])
        return value


@dataclass(frozen=True)
class Instance:
    name: str
    op: str = field(repr=False)
    kernel: str = field(repr=False)
    functor: str | None = field(repr=False)
    epilogue: str | None = field(repr=False)
    dtypes: Mapping[str, str] = field(repr=False, hash=False)  # x's comes first
    params: Mapping[str, Value] = field(repr=False, hash=False)
    recipe: Recipe = field(repr=False, compare=False)
    formulas: str = field(repr=False)  # a digest of the definitions of its formula, functor and epilogue
    target: str | None = None
    templates: tuple[Path, ...] = field(default=(), repr=False)  # searched before the shipped ones
    vendor: str | None = field(default=None, repr=False, compare=False)  # Its tile set is for this one alone.
    # None for an instance of a build or of another process, whose operator is found by its name.
    operator: Operator | None = field(default=None, repr=False, compare=False)

    @property
    def symbol(self) -> str:
        return f"ckgen_{self.name}"

    @property
    def scalar_dtype(self) -> str:
        return "f64" if self.recipe.has_wide_scalars else self.dtypes["compute"]

    @cached_property
    def constants(self) -> dict[str, Any]:
        target = as_found(self.target or "cpu-wave64")
        return {**vars(target), "bytes": BYTES[next(iter(self.dtypes.values()))], **self.params}

    @cached_property
    def _specialised(self) -> Specialised:
        return Specialised(self.constants, self.recipe.values, (rule.holds for rule in self.recipe.rules))

    def scope(self, problem: Problem | None = None) -> Scope:
        """Without a problem, it has only what follows from the parameters and the target."""
        if problem is None:
            return Scope(self._specialised, {})
        scope = problem.shared.get(self._specialised)
        if scope is None:
            scope = problem.shared[self._specialised] = Scope(self._specialised, problem.terms)
        return scope

    def is_meant_for(self, target: str) -> bool:
        """A target of no vendor, such as the CPU, takes every tile, so that it can check them all."""
        return self.vendor is None or vendor_of(target) in (None, self.vendor)

    def target_refusal(self) -> str | None:
        """Why its target cannot hold it, or None."""
        if not self.is_meant_for(str(self.target)):
            return f"comes from a tile set with vendor: {self.vendor}"
        return next(filter(None, (rule.failure(self.scope()) for rule in self.recipe.limits)), None)

    def variant_refusal(self, problem: Problem) -> str | None:
        """How it differs from a problem in what is computed, whatever the shapes."""
        for what in ("op", "functor", "epilogue"):
            if getattr(self, what) != getattr(problem, what):
                return f"has {what} {getattr(self, what)}; the problem has {getattr(problem, what)}"
        if self.dtypes.keys() != problem.dtypes.keys():
            role = min(self.dtypes.keys() ^ problem.dtypes.keys())
            return f"is compiled {'with' if role in self.dtypes else 'without'} {role}, unlike the problem"
        for role, dtype in problem.needed_dtypes.items():
            if self.dtypes[role] != dtype:
                return f"needs {role} to be {self.dtypes[role]}; it is {dtype}"
        if self.formulas != problem.operator.digest:
            return f"was made from another definition of {self.epilogue or self.functor or self.op}"
        return None

    def supports(self, problem: Problem) -> bool:
        """`why_not` without the words, for an instance that is known to match the problem and its target."""
        if self.lacks_weight_sums(problem):
            return False
        shared = problem.shared
        for text, function, reads_values in self._specialised.conditions:
            if reads_values:
                holds = evaluate(text, self.scope(problem), function)
            elif (holds := shared.get(function)) is None:
                holds = shared[function] = evaluate(text, problem.terms, function)
            if not holds:
                return False
        return True

    def lacks_weight_sums(self, problem: Problem) -> bool:
        return problem.sums_weights and not (self.recipe.sums_weights or problem.operator.weight_sums)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_specialised", "operator")}

    def part_of(self, problem: Problem) -> Problem:
        """The part of one of the problem's plans that it computes. If there is none, the problem itself."""
        parts = (part for way in ways_of(problem) for part in way.parts) if self.op == problem.op else ()
        return next((part for part in parts if not self.variant_refusal(part)), problem)

    def why_not(self, problem: Problem) -> str | None:
        """None if it can run the problem; else a sentence with the numbers in it."""
        if not isinstance(problem, Problem):
            raise InputError(f"why_not takes the result of ckgen.problem(); it was given {problem!r}")
        problem = self.part_of(problem)
        reason, scope = self.variant_refusal(problem), self.scope(problem)
        if not reason and self.lacks_weight_sums(problem):
            reason = f"does not sum weights, and {self.op} names no operator that does (weight_sums)"
        for rule in (*self.recipe.limits, *self.recipe.rules):
            reason = reason or rule.failure(scope)
        return reason and f"{self.name} {reason}"

    def definitions(self) -> tuple[Signature, Kernel]:
        """Its operator, and its kernel as that is defined now. A loaded build never needs them."""
        if self.operator:
            return kernel_for(self.operator, self.kernel, tuple(self.dtypes.items()))
        return definitions_of(find_operator(self.op, self.functor, self.epilogue), self.kernel, self.dtypes)

    @cached_property
    def tile(self) -> tuple[str, tuple[tuple[str, Value], ...]]:
        """The kernel and the parameters that differ from their defaults; a list of equals is one value."""
        chosen = _chosen(self.definitions()[1].parameters, self.params, self.constants["bytes"]).items()
        return self.kernel, tuple(
            (p.name, v[0] if isinstance(v, tuple) and len(set(v)) == 1 else v) for p, v in chosen
        )

    def retyped(self, operator: Operator, dtypes: Mapping[str, str]) -> "Instance":
        """The same tile for another variant or other dtypes. What it leaves at a default follows those."""
        new = instance_of(operator, self.kernel, dtypes, dict(self.tile[1]), infer=False)
        return replace(new, target=self.target, templates=self.templates)


@lru_cache(maxsize=1024)
def kernel_for(
    operator: Operator, kernel: str, dtypes: tuple[tuple[str, str], ...]
) -> tuple[Signature, Kernel]:
    roles = dict(dtypes)
    if kernel not in operator.all_kernels or kernel not in KERNELS:
        known = (name for name in operator.all_kernels if name in KERNELS)
        raise unknown(f"kernel for {operator.name}", kernel, known)
    operands = operator.kernel_operands(roles)
    sizes = {operand.field: BYTES[roles[operand.role]] for operand in operands}
    state = operator.state_size * BYTES[roles["compute"]]
    if any(operand.kind == "index" for operand in operands):  # the state carries an index too
        state = -(-state // 8) * 8 + 8
    signature = Signature(operator, roles, operands, sizes, state)
    if operator.program:
        program, integers = typed_program(operator, roles)
        state = max(state, program.state_bytes(integers, BYTES[roles["compute"]]))
        signature = replace(signature, state_bytes=state, program=program, integers=integers)
    described = KERNELS[kernel](signature)
    names = tuple(operand.name for operand in operands)
    given = dict(described.recipe.arguments)
    for operand in operands:
        given |= {
            f"{operand.field}_{name}": f"{operand.field}.{term}"
            for name, term in operand.addressing.arguments.items()
        }
    # The long arrays of axes go last, so that what every thread reads first shares few cache lines.
    arguments = dict(sorted(given.items(), key=lambda item: item[1].endswith(".axes")))
    recipe = replace(
        described.recipe,
        arguments=arguments,
        pointers=names,
        scalars=tuple(operator.scalars),
        has_wide_scalars=bool(operator.integer_scalars),
    )
    return signature, replace(described, recipe=recipe)


on_redefinition.append(kernel_for.cache_clear)


def definitions_of(operator: Operator, kernel: str, dtypes: Any) -> tuple[Signature, Kernel]:
    """`kernel_for`, from an operator that has its functor and epilogue, and x's dtype or some roles'."""
    operator, roles = with_dtypes(operator, dtypes)
    return kernel_for(operator, kernel, tuple(roles.items()))


def parameter_called(parameters: Sequence[Parameter], name: str) -> Parameter | None:
    """A parameter by any of its spellings, in any letter case."""
    for parameter in parameters:
        if name == parameter.name:
            return parameter
    for parameter in parameters:
        if name.lower() in map(str.lower, (parameter.name, *parameter.aliases)):
            return parameter
    return None


def find_parameter(parameters: Sequence[Parameter], name: str) -> Parameter:
    if parameter := parameter_called(parameters, name):
        return parameter
    raise unknown("parameter", name, (parameter.name for parameter in parameters))


def _default(parameter: Parameter, names: dict[str, Any]) -> Value:
    if not parameter.count:
        return int(evaluate(parameter.default, names))
    return tuple(int(evaluate(parameter.default, names | {"item": item})) for item in range(parameter.count))


def _chosen(
    parameters: tuple[Parameter, ...], params: Mapping[str, Value], size: int
) -> dict[Parameter, Value]:
    """The parameters that differ from their defaults."""
    names = {"bytes": size, **params}
    return {p: params[p.name] for p in parameters if params[p.name] != _default(p, names)}


def _checked(parameter: Parameter, value: Any) -> Value:
    name, count = parameter.name, parameter.count
    items = list(value) if count and isinstance(value, list | tuple) else [value]
    if not all(
        isinstance(item, Integral) and parameter.least <= int(item) <= parameter.most for item in items
    ):
        raise InputError(
            f"{name} must be an integer from {parameter.least} to {parameter.most}; it is {value!r}"
        )
    if len(items) not in (1, count):
        raise InputError(f"{name} needs {count} entries; it has {len(items)}")
    return tuple(map(int, items * (count // len(items)))) if count else int(items[0])


def instance(
    op: str,
    kernel: str,
    dtypes: Any,
    /,
    *,
    functor: str | None = None,
    epilogue: str | None = None,
    **params: Any,
) -> Instance:
    """An instance from x's dtype, or a mapping from role to dtype, and tile parameters."""
    return instance_of(find_operator(op, functor, epilogue), str(kernel).lower(), dtypes, params)


def instance_of(
    operator: Operator, kernel: str, dtypes: Any, params: Mapping[str, Any], infer: bool = True
) -> Instance:
    """Without `infer`, a parameter that is left out has its default, as it has in an instance's name."""
    signature, described = definitions_of(operator, kernel, dtypes)
    operator = signature.operator
    roles = signature.dtypes
    lead = roles[operator.lead.role]
    complete = complete_parameters(described, BYTES[lead], params, infer)
    names = {"bytes": BYTES[lead], **complete}
    for constraint in described.constraints:
        if cause := constraint.failure(names):
            raise ImpossibleTile(cause, complete)
    epilogue = operator.epilogue.name if operator.epilogue else None
    labels = role_labels(operator)
    parts = [
        *filter(None, (operator.name, operator.functor, epilogue, kernel, lead)),
        *(labels[role] + dtype for role, dtype in unusual_dtypes(operator, roles).items()),
        *(
            p.short + ("x".join(map(str, value)) if isinstance(value, tuple) else str(value))
            for p, value in _chosen(described.parameters, complete, BYTES[lead]).items()
        ),
    ]
    identity = (operator.name, kernel, operator.functor, epilogue, dict(roles), complete)
    recipe = described.recipe
    if evaluate(described.sums_weights_if, names):
        recipe = replace(recipe, sums_weights=True)
    return Instance("_".join(parts), *identity, recipe, operator.digest, operator=operator)


def role_labels(operator: Operator) -> dict[str, str]:
    """What stands for each role in an instance's name. A user's names in a functor or formula never do."""
    labels = {o.role: o.field if operator.is_derived else o.role for o in operator.operands}
    return labels | {"compute": "compute"}


def complete_parameters(
    kernel: Kernel, size: int, params: Mapping[str, Any], infer: bool = True
) -> dict[str, Value]:
    """Every parameter's value, from those that are given, for an x of `size` bytes an element."""
    names: dict[str, Any] = {"bytes": size}
    for key, value in params.items():
        parameter = find_parameter(kernel.parameters, key)
        checked = _checked(parameter, value)
        if names.setdefault(parameter.name, checked) != checked:
            raise InputError(f"{parameter.name} is given twice, with different values")
    for p in kernel.parameters:
        if p.name not in names:
            inferred = infer and p.infer and names_in(p.infer) <= names.keys()
            value = evaluate(p.infer, names) if inferred else _default(p, names)
            try:
                names[p.name] = _checked(p, value)
            except InputError as error:
                raise ImpossibleTile(f"{error}, as follows from the other parameters") from None
    return {p.name: names[p.name] for p in kernel.parameters}
