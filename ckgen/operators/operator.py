"""What an operator declares, and the table of operators."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from numbers import Real
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

from ckgen.errors import InputError, unknown
from ckgen.language.formula.parts import LEADING, PAIRS, REST
from ckgen.language.formula.programs import Program
from ckgen.language.formula.reductions import Array
from ckgen.language.names import check_member, check_name
from ckgen.operators.functors import Functor, find_functor
from ckgen.operators.gradient_rules import Rule
from ckgen.plugins import redefined

Values = SimpleNamespace  # what a reference is given: the operands in float64, and facts of the call
# The values that checks give an input: an interval, or a function that moves any reals into the domain.
Domain = tuple[float, float] | Callable[[Array, Values], Array]
_DOMAINS_BY_NAME = {
    "variance": (0.5, 2.0),
    "running_variance": (0.5, 2.0),
    "inv_std": (0.5, 1.0),
    "mean": (-0.5, 0.5),
}


def _checked_domain(name: str, domain: object) -> Domain | None:
    match domain:
        case None:
            return _DOMAINS_BY_NAME.get(name)
        case [Real() as low, Real() as high] if -inf < float(low) <= float(high) < inf:
            return float(low), float(high)
    if callable(domain):
        return domain
    raise InputError(f"the domain of {name} must be a finite (low, high) or a function; it is {domain!r:.80}")


@dataclass(frozen=True)
class Operand:
    """A tensor of an operator. It spans all axes, the kept ones (a value a row) or the weights' axes."""

    name: str
    spans: Literal["all", "kept", "weights"] = "all"
    output: bool = False
    role: str = ""  # whose dtype it has; its own name if empty
    default: str = ""  # its dtype unless given: a role's, a dtype, "wide" (f32; f64 if x is), or x's if empty
    fill: float | None = None  # an optional input's value when it is left out
    when: str = ""  # an optional operand is used when the argument of this name is given or true
    variant: bool = False  # only instances whose dtypes name its role have it, so the others pay nothing
    early: bool = False  # an input that spans the weights and that the reduction reads
    updated: bool = False  # an argument that is written in place
    prior: str = ""  # an output whose old value is read unless the scalar of this name is 0
    like: str = ""  # an output that has this input's shape, when that is given
    field: str = ""  # its name in kernels and rules; its own name if empty
    kind: Literal["real", "index", ""] = ""  # an index is a place in the row; the default for dtype i64
    # Any real if None, unless its name is in _DOMAINS_BY_NAME. A function's repr would spoil cache keys.
    domain: Domain | None = dataclasses.field(default=None, repr=False)
    leads: bool = False  # the input whose dtype is the default for the others; by default x, else the first
    table: bool = False  # a formula's weight with one more axis in front, of which each row takes one entry
    listed: bool = False  # it spans the kept axes, and has one more axis at the end: of groups, or of choices
    accepts: tuple[str, ...] = ()  # the only dtypes that it may have
    parts: tuple[str, ...] = ()  # into which a formula cuts its rows
    # Kernels see two more kinds of operand: each part of one that has parts, and an index with no memory.
    part: str = ""
    counts: int | None = None  # the axis whose index it is

    def __post_init__(self) -> None:
        for what, allowed in ("spans", ("all", "kept", "weights")), ("kind", ("real", "index", "")):
            if getattr(self, what) not in allowed:
                raise unknown(f"{what} of {self.name}", getattr(self, what), filter(None, allowed))
        object.__setattr__(self, "domain", _checked_domain(self.name, self.domain))
        object.__setattr__(self, "kind", self.kind or ("index" if self.default == "i64" else "real"))
        object.__setattr__(self, "default", self.default or ("i64" if self.kind == "index" else ""))
        object.__setattr__(self, "role", self.role or self.name)
        object.__setattr__(self, "field", check_name("the operand", self.field or self.name))

    @property
    def label(self) -> str:
        """How an error names it."""
        return f"out ({self.name})" if self.output else self.name

    @property
    def key(self) -> str:
        """How a formula names it."""
        return f"{self.name}.{self.part}" if self.part else self.name

    @property
    def pieces(self) -> tuple["Operand", ...]:
        """What a kernel sees of it."""
        return tuple(replace(self, part=part, field=f"{self.field}_{part}") for part in self.parts) or (self,)

    @property
    def is_paired(self) -> bool:
        return self.part in PAIRS

    @property
    def may_be_short(self) -> bool:
        """Whether its parts may end before the row does."""
        return REST in self.parts or LEADING in self.parts

    @property
    def written(self) -> bool:
        return self.output or self.updated

    @property
    def optional(self) -> bool:
        return not self.variant and (self.fill is not None or bool(self.when))


@dataclass(frozen=True)
class Operator:
    """Says what is computed; a kernel says how memory is walked.

    `space` has the signature of the operator's function. It is given TensorSpecs and returns a Space; its
    float defaults are the operator's scalars. `reference` is given one object that holds float64 arrays
    (which broadcast against each other), the scalars, `axes`, `weight_axes`, `count`, `functor`,
    `epilogue(t)`, `slope(t)` and `stored(name, t)`, and returns each output by name. `magnitudes` is alike,
    and scales atol.
    """

    name: str
    template: str
    operands: tuple[Operand, ...]
    space: Callable[..., Any]
    reference: Callable[[Values], Mapping[str, Array]]
    kernels: tuple[str, ...] = ("row", "packed", "column", "sweep", "split")
    state_size: int = 4  # at least the size of the template's State and Row, in values of the compute type
    magnitudes: Callable[[Values], Mapping[str, Array]] | None = None
    functors: tuple[str, ...] = ()  # the names that its first argument may take, if it has such
    spellings: Mapping[str, str] = field(default_factory=dict)  # its own names for kernels' parameters
    folder: Path | None = None  # searched for templates
    samples: Callable[[Mapping[str, Any]], list[dict[str, Any]]] | None = None  # workload rows for a tile
    functor: str | None = None
    formula: Functor | None = None
    epilogue: Functor | None = None
    weight_sums: str | None = None  # the operator that gives its outputs over the weights, in a second task
    backward: bool | None = None  # whether it gives gradients; by default, whether its first input is dy
    takes_integers: bool = False  # inputs may be integers, and the template sees i32 and i64 operands as i64
    copies_if: str = ""  # C++ over the Element `e`: when its one output is its one input, bit for bit
    program: Program | None = None  # a functor's or formula's steps, which give its template and reference
    gradient: Rule | None = None  # how a backward operator serves autograd
    # The steps of a declared operator, from its functor and the names of the operands that it has.
    body: Callable[[str | None, Collection[str]], Program] | None = None

    def __post_init__(self) -> None:
        if self.backward is None:
            object.__setattr__(self, "backward", bool(self.inputs) and self.inputs[0].name == "dy")

    @property
    def all_kernels(self) -> tuple[str, ...]:
        """Those that it lists, then those that name it. `band` goes with `row`, and `box` with `tile`."""
        summing = ("band",) if "row" in self.kernels and self.summed else ()
        staging = ("box",) if "tile" in self.kernels else ()
        return tuple(dict.fromkeys((*self.kernels, *summing, *staging, *OFFERED_KERNELS.get(self.name, ()))))

    @property
    def stages(self) -> int:
        """How many times a kernel must reduce a row, one after another."""
        return max(1, self.program.stages) if self.program else 1

    @property
    def reduces(self) -> bool:
        """Whether the threads of a row have states to merge."""
        return bool(self.program.states) if self.program else True

    @property
    def group(self) -> int:
        """How many neighbouring elements share a maximum; 0 if none do."""
        return self.program.group if self.program else 0

    @cached_property
    def has_parts(self) -> bool:
        return any(operand.parts for operand in self.operands)

    @cached_property
    def needs_plain_vectors(self) -> bool:
        """Whether pairs, short parts or groups tie its vectors to their places in a row."""
        return self.group > 0 or any(piece.is_paired or piece.may_be_short for piece in self.pieces)

    @cached_property
    def pieces(self) -> tuple[Operand, ...]:
        """Its operands as kernels see them."""
        axes = map(int, self.program.atoms("index_along", "count_along") if self.program else ())
        counters = (
            Operand(f"axis{axis}".replace("-", "_"), "kept", role="compute", counts=axis) for axis in axes
        )
        return (*(piece for operand in self.operands for piece in operand.pieces), *counters)

    @cached_property
    def result_keys(self) -> list[str]:
        """What its program's results are, in order."""
        return [piece.key for piece in self.pieces if piece.output]

    @cached_property
    def summed(self) -> tuple[Operand, ...]:
        """The outputs that span the weights, and so are sums over the rows."""
        return tuple(operand for operand in self.outputs if operand.spans == "weights")

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.space)

    @cached_property
    def inputs(self) -> tuple[Operand, ...]:
        """The function's tensor arguments, in order."""
        return tuple(operand for operand in self.operands if not operand.output)

    @cached_property
    def outputs(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.operands if operand.output)

    @cached_property
    def lead(self) -> Operand:
        """The input whose dtype is the default for the others, and whose shape a workload row gives."""
        return max(self.inputs, key=lambda operand: (operand.leads, operand.name == "x"))

    @cached_property
    def scalars(self) -> dict[str, float]:
        """The run-time floats, with their defaults."""
        own = {n: p.default for n, p in self.signature.parameters.items() if isinstance(p.default, float)}
        epilogue = self.epilogue.params if self.epilogue else ()
        return own | {f"epilogue_{name}": value for name, value in epilogue}

    @cached_property
    def applies(self) -> bool:
        """Whether it writes a value for each element, or for each group of them."""
        return self.group > 0 or any(operand.spans == "all" for operand in self.outputs)

    def with_epilogue(self, name: object) -> "Operator":
        epilogue = find_functor(name)
        if epilogue.name == "pass_through":
            return self
        if "epilogue" not in self.signature.parameters:
            raise InputError(f"{self.name} takes no epilogue")
        if len(epilogue.inputs) != 1 or len(epilogue.exprs) != 1:
            raise InputError(f"an epilogue has one input and one output; {epilogue.name} does not")
        return replace(self, epilogue=epilogue)

    def outputs_for(self, arguments: Mapping[str, Any]) -> tuple[Operand, ...]:
        """The outputs that a call with these arguments makes."""
        parameters = self.signature.parameters
        return tuple(
            o for o in self.outputs if not o.when or arguments.get(o.when, parameters[o.when].default)
        )

    def kernel_operands(self, dtypes: Mapping[str, str]) -> tuple[Operand, ...]:
        """Those that an instance with these dtypes has."""
        return tuple(operand for operand in self.pieces if operand.role in dtypes)


OPERATORS: dict[str, Operator] = {}
OFFERED_KERNELS: dict[str, list[str]] = {}  # by the name of the operator that they serve


def register_operator(operator: Operator) -> Operator:
    name = check_name("the operator's name", operator.name)
    if name != name.lower() or not operator.inputs or not operator.outputs:
        raise InputError(f"operator {name} needs a lower-case name, an input and an output")
    if operator.template and not operator.program:
        for member in (*(operand.field for operand in operator.operands), *operator.scalars):
            check_member(name, member)
    is_redefined = name in OPERATORS
    OPERATORS[name] = operator
    if is_redefined:
        redefined()
    return operator


def give_signature(name: str, parameters: Sequence[inspect.Parameter]) -> None:
    """Makes these an operator's parameters. Its `space` is then given only the arguments that it names."""
    operator = OPERATORS[name]
    defaults = {p.name: p.default for p in parameters if p.name in operator.signature.parameters}

    def space(**arguments: Any) -> Any:
        return operator.space(**{key: arguments.get(key, default) for key, default in defaults.items()})

    space.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    register_operator(replace(operator, space=space))
