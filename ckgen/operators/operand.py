"""A tensor of an operator."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from numbers import Real
from types import SimpleNamespace
from typing import Literal

from ckgen.errors import InputError, unknown
from ckgen.language.formula.reductions import Array
from ckgen.language.names import check_name
from ckgen.operators.addressing import Access, Dense, Gathered, Listed, Packed, Seed, Table
from ckgen.tensors.dtypes import F4

Values = SimpleNamespace  # what a reference is given: the operands in float64, and facts of the call
# The values that checks give an input: an interval, or a function that moves any reals into the domain.
Domain = tuple[float, float] | Callable[[Array, Values], Array]
TAP = "_tap"  # the role of a saved place in a window, which is a byte unless the window is too large
DOMAINS_BY_NAME = {
    "variance": (0.5, 2.0),
    "running_variance": (0.5, 2.0),
    "inv_std": (0.5, 1.0),
    "mean": (-0.5, 0.5),
}


def _checked_domain(name: str, domain: object) -> Domain | None:
    match domain:
        case None:
            return DOMAINS_BY_NAME.get(name)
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
    like: str = ""  # an output that is summed onto this input's shape, when that is given
    field: str = ""  # its name in kernels and rules; its own name if empty
    kind: Literal["real", "index", ""] = ""  # an index is a place in the row; the default for dtype i64
    # Any real if None, unless its name is in DOMAINS_BY_NAME. A function's repr would spoil cache keys.
    domain: Domain | None = dataclasses.field(default=None, repr=False)
    leads: bool = False  # the input whose dtype is the default for the others; by default x, else the first
    accepts: tuple[str, ...] = ()  # the only dtypes that it may have
    # The rest is only for operators that have a program.
    addressing: Dense = Dense()
    access: Access | None = None  # of weights whose own strides say how they are read, and not a tile
    onto: tuple[int, ...] | None = None  # An output is summed over all axes but these, which are negative.
    added_into: str = ""  # the output that holds its sum with other inputs, if nothing else reads it
    is_idle: bool = False  # It gives only a shape or a dtype, and no kernel sees it.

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
    def why_out_is_needed(self) -> str:
        cause = f"{self.prior} != 0 blends" if self.prior else f"{self.name} is scattered"
        return f"{cause} into out=, which is missing"

    @property
    def key(self) -> str:
        """How a formula names it."""
        return self.name + self.addressing.suffix

    @property
    def pieces(self) -> tuple["Operand", ...]:
        """What a kernel sees of it."""
        if self.is_idle:
            return ()
        if len(pieces := self.addressing.pieces) == 1 and not self.addressing.parts:
            return (self,)
        return tuple(
            replace(self, field=self.field + re.sub("[.@]", "_", each.suffix), addressing=each)
            for each in pieces
        )

    @property
    def is_table(self) -> bool:
        return isinstance(self.addressing, Table)

    @property
    def is_gathered(self) -> bool:
        return isinstance(self.addressing, Gathered)

    @property
    def is_image(self) -> bool:
        """Whether it is seen through windows, or in blocks."""
        return self.addressing.kind in ("windows", "blocks")

    @property
    def is_scattered(self) -> bool:
        """Whether it is an output of which a call writes only some entries."""
        return self.output and self.is_table

    @property
    def is_listed(self) -> bool:
        return isinstance(self.addressing, Listed)

    @property
    def is_packed(self) -> bool:
        return isinstance(self.addressing, Packed)

    def value_type(self, dtype: str) -> str:
        """The dtype of its values, if its tensor has this dtype."""
        return F4 if self.is_packed else dtype

    @property
    def is_seed(self) -> bool:
        return isinstance(self.addressing, Seed)

    @property
    def may_vary(self) -> bool:
        """Whether a derived kernel can give its gradient."""
        return not (self.is_table or self.is_listed or self.is_idle)

    @property
    def is_summed(self) -> bool:
        """Whether a program gives its terms, which the parts of a plan add up."""
        return bool(self.like) or self.onto is not None

    @property
    def written(self) -> bool:
        return self.output or self.updated

    @property
    def optional(self) -> bool:
        return not self.variant and (self.fill is not None or bool(self.when))


def packed(output: Operand) -> Operand:
    return replace(output, default="u8", accepts=("u8",), addressing=Packed())


def present(*operands: Operand | Literal[False] | None) -> tuple[Operand, ...]:
    """The operands, without those that a condition has left out, as in `present(X, is_masked and MASK)`."""
    return tuple(operand for operand in operands if operand)


def optional(operand: Operand, is_present: bool) -> Operand:
    """An input that only some variants have. In the others it keeps its place among a plan's arguments."""
    return operand if is_present else replace(operand, fill=0.0, variant=True)


def distinct_entries(t: Array, v: Values) -> Array:
    """The domain of a scatter's indices. They are spread, so that some miss the table at either end."""
    return (t.reshape(-1).argsort() * 3 // 2 - 1.0).reshape(t.shape)
