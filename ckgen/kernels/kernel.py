"""What a kernel declares: its tile parameters, and a recipe made of expressions."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ckgen.language.formula.programs import Program
from ckgen.language.integers.rules import Rule
from ckgen.language.names import check_name
from ckgen.operators.operand import Operand
from ckgen.operators.operator import OFFERED_KERNELS, Operator
from ckgen.operators.table import split_name
from ckgen.plugins import redefined
from ckgen.tensors.dtypes import BYTES


@dataclass(frozen=True)
class Parameter:
    """A compile-time integer, or a list of `count` of them (for which one integer stands for all)."""

    name: str
    short: str  # letters that stand for it in instances' names
    default: str  # an expression over earlier parameters, `bytes` (of an element of x) and, in a list, `item`
    infer: str = ""  # used before the default, if every parameter that it names is given or earlier
    aliases: tuple[str, ...] = ()
    least: int = 1
    most: int = 1024
    count: int = 0


@dataclass(frozen=True)
class Step:
    """One launch, made if `when` holds. The kernel finds its index in `step`, its block by `block_index`."""

    blocks: str
    threads: str = "BlockSize"
    shared: str = "0"  # bytes of dynamic shared memory
    cluster: str = "1"  # a power of two that divides `blocks`
    when: str = "1"
    # Above 0, all its blocks must be resident at once. If the driver refuses, so many ordinary launches
    # are made, and the `step` of each is the complement of its phase.
    phases: str = "0"


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that is needed to pick and launch an instance, as data; a manifest stores it.

    Expressions read the tile parameters, the `values`, the target's properties and the problem's terms.
    The kernel's one argument holds, in order: a pointer for each of `pointers` and the workspace; the
    `scalars` in the compute type, padded to 8 bytes; the step's index; then the 64-bit words of `arguments`.
    """

    steps: tuple[Step, ...]
    arguments: Mapping[str, str] = field(default_factory=dict)  # an expression `GROUP.axes` is an Axes
    rules: tuple[Rule, ...] = ()  # what a problem must satisfy, checked in order
    limits: tuple[Rule, ...] = ()  # what a target must satisfy; they read no term of a problem
    values: Mapping[str, str] = field(default_factory=dict)
    workspace: str = "0"  # bytes
    sums_weights: bool = False  # it writes the weight sums too, so a plan needs no second task
    pointers: tuple[str, ...] = ()  # These three are filled in from the operator.
    scalars: tuple[str, ...] = ()
    has_wide_scalars: bool = False  # They are f64, whatever the compute type.


@dataclass(frozen=True)
class Signature:
    """What a kernel is told of the operator that it is to serve."""

    operator: Operator
    dtypes: Mapping[str, str]
    operands: tuple[Operand, ...]
    bytes: Mapping[str, int]  # of an element, by operand's field
    state_bytes: int
    program: Program | None = None  # the operator's, as it is computed for these dtypes
    integers: Collection[int] = ()  # those of its steps that are computed in integers

    @property
    def full(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.operands if operand.spans == "all")

    @property
    def steady(self) -> Operand:
        """A full-size operand that is never absent: an output if possible, as stores need alignment most."""
        return max(self.full, key=lambda operand: (not operand.optional, operand.output))

    @property
    def weights(self) -> tuple[Operand, ...]:
        """The broadcast inputs."""
        return tuple(o for o in self.operands if o.spans == "weights" and not o.output)

    @property
    def declared_weights(self) -> tuple[Operand, ...]:
        """The weights that have no access of their own, so that the tile says how they lie."""
        return tuple(operand for operand in self.weights if not operand.access)

    @property
    def summed(self) -> tuple[Operand, ...]:
        """The weight gradients. A second reduction writes them, unless the recipe says `sums_weights`."""
        return tuple(o for o in self.operands if o.spans == "weights" and o.output)

    @property
    def real_bytes(self) -> int:
        """The bytes of one value of the compute type."""
        return BYTES[self.dtypes["compute"]]

    @property
    def weight_bytes(self) -> int:
        """For one value of every weight, as operands.hip's `Weights` holds and aligns them."""
        words = sum(max(1, self.bytes[operand.field] // 4) for operand in self.weights)
        return 4 * (words if len(self.weights) % 2 else words + words % 2)

    @property
    def held_bytes(self) -> int:
        """The bytes of one element of every full-size input together, and at least 1."""
        return sum(self.bytes[operand.field] for operand in self.full if not operand.output) or 1


@dataclass(frozen=True)
class Kernel:
    template: str
    parameters: tuple[Parameter, ...]
    constraints: tuple[Rule, ...]  # on the parameters alone
    recipe: Recipe
    widths: Mapping[str, str] = field(default_factory=dict)  # elements in one access, by operand's field
    directions: Mapping[str, str] = field(default_factory=dict)  # the axis that those accesses follow
    folder: Path | None = None  # searched for templates
    sums_weights_if: str = "0"  # a condition on the parameters that sets the recipe's `sums_weights`
    # The rows, and the elements of each, that a block takes at once; "" is as many as it accepts.
    # `ckgen verify` draws problems around this size.
    block_takes: tuple[str, str] = ("", "")
    index_arguments: bool = False  # arguments are of type Index, but for those named *_reciprocal or *_bytes
    distinct: Mapping[str, str] = field(default_factory=dict)  # a weight's values in a vector; 0 is unknown


KERNELS: dict[str, Callable[[Signature], Kernel]] = {}


def register_kernel(
    name: str, operators: str | Iterable[str] = ()
) -> Callable[[Callable[[Signature], Kernel]], Any]:
    """Decorates a function that describes the kernel. It serves `operators`, and those that list it."""

    def register(describe: Callable[[Signature], Kernel]) -> Callable[[Signature], Kernel]:
        if name in KERNELS:
            redefined()
        KERNELS[check_name("the kernel's name", name)] = describe
        for operator in [operators] if isinstance(operators, str) else operators:
            OFFERED_KERNELS.setdefault(split_name(operator)[0], []).append(name)
        return describe

    return register
