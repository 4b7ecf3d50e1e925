"""An operator: what is computed, for one choice of the options that are compiled in."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from ckgen.language.formula.programs import Program
from ckgen.language.formula.reductions import Array
from ckgen.operators.addressing import Counter, Dense, RowNumber, Seed, Swizzled
from ckgen.operators.formulas import Formula
from ckgen.operators.functors import Functor, is_built_in
from ckgen.operators.operand import Operand, Values
from ckgen.operators.options import Gradient, Options
from ckgen.operators.space import Space
from ckgen.operators.windows import Blocked, Coordinate, Windowed
from ckgen.tensors.dtypes import F4

FORMULA_TEMPLATE = "ops/formula.hip"  # It prints an operator's program.
REQUIRED = inspect.Parameter.empty  # the default of a keyword that has none
OFFERED_KERNELS: dict[str, list[str]] = {}  # by the name of the operator that they serve
_ROW_NUMBER = Operand("_row_number", "kept", role="compute", field="row_number", addressing=RowNumber())
_COORDINATES = tuple(
    Operand(f"_{name}", "kept", role="compute", field=name, addressing=Coordinate(axis=axis))
    for name, axis in (("image_line", -2), ("image_column", -1))
)


class Whole(float):
    """The default of a scalar that is an integer. The host passes it on as it does any other."""


class Numerics(NamedTuple):
    """How a program's steps are computed."""

    approximates: bool = False  # A row's quotients and all inverse roots take the chip's approximations.
    keeps_terms: bool = True  # An element's values stay in registers from one pass over a row to the next.
    bare_state: bool = False  # A lone state has no struct around it, which saves registers on NVIDIA.


class GradientRule(NamedTuple):
    """How backward operators give a gradient. Its functions are given a `Forward` of calls/gradients.py."""

    # It names the tensors to save, or gives None to decline. Its Forward has no tensors yet.
    reads: Callable[..., tuple[str, ...] | None]
    gradients: Callable[..., Mapping[str, Any]]  # It is given the outputs' gradients too.
    asks: Mapping[str, Any] = {}  # the keywords under which a call gives the results that the rule reads
    takes_epilogue: bool = False
    is_roundabout: bool = False  # The derived gradient is faster, so this serves only a build that lacks it.


@dataclass(frozen=True, eq=False)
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
    functors: tuple[str, ...] = ()  # the values that its first argument, `name`, may take, if it has such
    spellings: Mapping[str, str] = field(default_factory=dict)  # its own names for kernels' parameters
    folder: Path | None = None  # searched for templates
    samples: Callable[[Mapping[str, Any]], list[dict[str, Any]]] | None = None  # workload rows for a tile
    functor: str | None = None  # the word for its options in instances' names and in files
    formula: Functor | Formula | None = None  # the functor or the user's formula that it computes
    epilogue: Functor | None = None
    weight_sums: str | None = None  # the operator that gives its outputs over the weights, in a second task
    backward: bool | None = None  # whether it gives gradients; by default, whether its first input is dy
    takes_integers: bool = False  # inputs may be integers, and the template sees i32 and i64 operands as i64
    copies_if: str = ""  # C++ over the Element `e`: when its one output is its one input, bit for bit
    # The rest is not for hand-written operators.
    program: Program | None = None  # It gives the reference, the gradient and FORMULA_TEMPLATE's code.
    gradient: GradientRule | None = None  # It is tried before the gradient that the program gives.
    numerics: Numerics = Numerics()
    has_rows: bool = True  # If not, a flat walk will do.
    streams: bool = False  # Its elements' results do not wait for its sums, so both come from one pass.
    is_derived: bool = False  # whether its dtypes, kernels, costs and tolerance follow from its program too
    own_keywords: Mapping[str, Any] | None = None  # with their defaults, where `space` does not name them all
    options: Options = Options()
    variant: Callable[[Options], "Operator"] | None = None  # It gives the same operator with other options.

    def __post_init__(self) -> None:
        if self.backward is None:
            object.__setattr__(self, "backward", bool(self.inputs) and self.inputs[0].name == "dy")

    @cached_property
    def keywords(self) -> Mapping[str, Any]:
        """Its arguments that are no tensors, with their defaults."""
        if self.own_keywords is not None:
            return self.own_keywords
        taken = {*(operand.name for operand in self.inputs), "name" if self.functors else ""}
        parameters = inspect.signature(self.space).parameters.values()
        return {p.name: p.default for p in parameters if p.name not in taken}

    @cached_property
    def scalars(self) -> dict[str, float]:
        """The run-time floats, with their defaults."""
        own = {name: default for name, default in self.keywords.items() if isinstance(default, float)}
        epilogue = self.epilogue.params if self.epilogue else ()
        return own | {f"epilogue_{name}": value for name, value in epilogue}

    @cached_property
    def integer_scalars(self) -> list[str]:
        return [name for name, default in self.scalars.items() if isinstance(default, Whole)]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The keywords that shape a problem, such as `dims`, with their defaults."""
        return {k: default for k, default in self.keywords.items() if k not in (*self.scalars, "epilogue")}

    def space_for(self, arguments: Mapping[str, Any]) -> Space:
        """`arguments` has TensorSpecs for the inputs that are present, and any settings."""
        named = {"name": self.functor} if self.functors else {}
        return call_with(self.space, {**self.settings, **named, **arguments})

    def fitted(self, given: Mapping[str, Any]) -> "Operator":
        """The variant that suits some arguments, or an instance's dtypes by role."""
        options = self.options.fitted(given)
        return self.variant(options) if self.variant and options != self.options else self

    @property
    def users_texts(self) -> list[Functor | Formula]:
        """The user's functors and formula that it computes, which a file must hold beside its name."""
        texts = filter(None, (self.formula, self.epilogue))
        return [text for text in texts if isinstance(text, Formula) or not is_built_in(text)]

    @cached_property
    def digest(self) -> str:
        """Tells apart the texts that a functor's or a formula's name may have had. Builds store it."""
        if isinstance(self.options, Gradient) and self.variant:  # A better derivation leaves a build valid.
            return self.variant(self.options.forward).digest
        functors = (each for each in (self.formula, self.epilogue) if isinstance(each, Functor))
        used: list[object] = [(f.inputs, f.exprs, f.derivative, *dict(f.params)) for f in functors]
        if self.program and isinstance(self.formula, Formula):
            used += [self.program.text, [(o.key, o.spans, o.is_table) for o in self.pieces], *self.scalars]
            used += [o.name for o in self.inputs if o.is_image]
            used += [*self.integer_scalars, *(f"{o.name} {F4}" for o in self.outputs if o.is_packed)]
        return sha256(repr(used).encode()).hexdigest()[:12] if used else ""

    @property
    def all_kernels(self) -> tuple[str, ...]:
        """The kernels that it lists, and those that name it. `row` brings `band`, and `tile` brings `box`."""
        has_weights = any(operand.spans == "weights" for operand in self.inputs)
        holds_weights = self.is_derived and has_weights and "packed" in self.kernels and not self.streams
        summing = ("band",) if "row" in self.kernels and (self.summed or holds_weights) else ()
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
        return any(operand.addressing.parts for operand in self.operands)

    @cached_property
    def has_windows(self) -> bool:
        return any(operand.addressing == Windowed() for operand in self.operands)

    @cached_property
    def overlaps(self) -> bool:
        """Whether its outputs are images, which add up the terms of all windows. It then has no reduction."""
        return any(operand.addressing == Windowed() for operand in self.outputs)

    @cached_property
    def has_blocks(self) -> bool:
        return any(operand.addressing == Blocked() for operand in self.operands)

    @cached_property
    def needs_plain_vectors(self) -> bool:
        """Whether pairs, short parts or groups tie its vectors to their places in a row."""
        is_tied = (o.addressing.is_paired or o.addressing.may_be_short or o.is_packed for o in self.pieces)
        return self.group > 0 or any(is_tied)

    @cached_property
    def numbers_rows(self) -> bool:
        """Whether a row needs its number among all the rows."""
        return any(isinstance(operand.addressing, Seed | Swizzled) for operand in self.operands)

    @cached_property
    def pieces(self) -> tuple[Operand, ...]:
        """Its operands as kernels see them."""
        atoms = self.program.atoms("index_along", "count_along") if self.program else ()
        axes = (Counter(axis=None if atom == "None" else int(atom)) for atom in atoms)
        counters = (
            Operand(f"axis{each.axis}".replace("-", "_"), "kept", role="compute", addressing=each)
            for each in axes
        )
        pieces = (*(piece for operand in self.operands for piece in operand.pieces), *counters)
        if self.overlaps:  # Its kernel walks no rows, so it reads their values with each element.
            pieces = tuple(
                replace(o, spans="all") if o.spans == "kept" and o.addressing == Dense() else o
                for o in pieces
            )
        pieces += _COORDINATES if self.has_blocks else ()
        return (*pieces, _ROW_NUMBER) if self.numbers_rows else pieces

    @cached_property
    def result_keys(self) -> list[str]:
        """What its program's results are, in order."""
        return [piece.key for piece in self.pieces if piece.written]

    @cached_property
    def summed(self) -> tuple[Operand, ...]:
        """The outputs that span the weights, and so are sums over the rows."""
        return tuple(operand for operand in self.outputs if operand.spans == "weights")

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
    def applies(self) -> bool:
        """Whether a value for each element, or for each group of them, follows any reductions."""
        return self.group > 0 or (
            any(operand.spans == "all" for operand in self.outputs) and not self.streams
        )

    def outputs_for(self, arguments: Mapping[str, Any]) -> tuple[Operand, ...]:
        """The outputs that a call with these arguments makes."""
        given = {**self.keywords, **arguments}
        return tuple(operand for operand in self.outputs if not operand.when or given.get(operand.when))

    def kernel_operands(self, dtypes: Mapping[str, str]) -> tuple[Operand, ...]:
        """The operands that an instance with these dtypes has."""
        return tuple(operand for operand in self.pieces if operand.role in dtypes)


def call_with(function: Callable[..., Space], arguments: Mapping[str, Any]) -> Space:
    """Calls a function with those of the arguments that it takes."""
    parameters = _parameters(function)
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    return function(**{name: value for name, value in arguments.items() if takes_all or name in parameters})


@lru_cache(maxsize=1024)
def _parameters(function: Callable[..., Space]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters
