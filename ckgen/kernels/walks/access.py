"""The parameters and rules of memory access that every shipped kernel shares."""

from collections.abc import Iterator, Mapping

from ckgen.kernels.kernel import Parameter, Signature
from ckgen.language.integers.rules import Rule
from ckgen.operators.addressing import Access
from ckgen.operators.operand import Operand

SECTOR_BYTES = 32  # the least that a cache writes without first reading

BLOCK_SIZE = Parameter("BlockSize", "b", "256")
VECTOR_SIZE = Parameter("VectorSize", "v", "16 // bytes", most=16)
LINE_WEIGHTS = Parameter("LineWeights", "lw", "0", least=0, most=1)
ACCESS = (
    Parameter("IndexBits", "i", "64", least=32, most=64),
    Parameter("NonTemporal", "stream", "0", least=0, most=1),
    Parameter("NonTemporalLoads", "ntl", "NonTemporal", least=0, most=1),
    Parameter("NonTemporalStores", "nts", "NonTemporal", least=0, most=1),
    Parameter("MinBlocks", "mb", "0", least=0, most=32),
)
INDEX_BITS = Rule("IndexBits % 32 == 0", "IndexBits ({IndexBits}) must be 32 or 64")
INDEX_FITS = Rule(
    "IndexBits == 64 or extent < 2147483648 - 16777216",  # with room for a tile past the end
    "has 32-bit indices, and this problem reaches element {extent}",
)

HAS_ELEMENTS = Rule("reduced.size > 0", "needs a row with elements in it; its length is 0")
BY_POSITION = Rule(
    "not batch_invariant", "depends on where a row lies in memory, and batch_invariant forbids that"
)
WHOLE_WAVES = Rule("BlockSize % 64 == 0", "BlockSize ({BlockSize}) must be a multiple of 64")
SHARED_FITS = Rule(
    "shared <= shared_per_block", "needs {shared} bytes of shared memory; the target has {shared_per_block}"
)

_ALONG = {
    "reduced": "the row",
    "line": "the axes across rows",
    "kept": "the fastest kept axis",
    "planes": "the channels",
}


def passed(names: str) -> dict[str, str]:
    """A recipe's arguments that are its values of the same names."""
    return {name: name for name in names.split()}


def power_of_two(name: str) -> Rule:
    return Rule(f"pow2_up({name}) == {name}", f"{name} ({{{name}}}) must be a power of two")


def divides(part: str, whole: str, unless: str = "0") -> Rule:
    return Rule(
        f"{unless} or {whole} % {part} == 0", f"{part} ({{{part}}}) must divide {whole} ({{{whole}}})"
    )


def vector_rules(
    signature: Signature, operand: Operand, group: str, width: str, unless: str = "0"
) -> list[Rule]:
    """What it takes to move an operand along a group of axes in aligned vectors of `width` elements."""
    terms = f"{operand.field}.{group}"
    name = operand.name
    fits = f"{unless} or {terms}.run % {width} == 0"
    size = f"min(16, {width} * {signature.bytes[operand.field]})"
    length = "a row length" if group == "reduced" else f"{name}'s contiguous run along {_ALONG[group]}"
    return [
        Rule(
            f"{fits} or {terms}.stride == 1 or {group}.size == 1",
            f"needs {name} to have stride 1 along {_ALONG[group]}; it has {{{terms}.stride}}",
        ),
        Rule(fits, f"needs {length} divisible by {{{width}}}; it is {{{terms}.run}}"),
        Rule(
            f"{unless} or {terms}.align >= {size}",
            f"needs {name}'s address and strides aligned to {{{size}}} bytes; they are to {{{terms}.align}}",
        ),
    ]


def contiguous(operand: Operand, unless: str = "0") -> Rule:
    run = f"{operand.field}.reduced.run"
    return Rule(
        f"{unless} or {run} % reduced.size == 0",
        f"needs {operand.name} contiguous over a row of {{reduced.size}}; its runs are {{{run}}}",
    )


def line_weight_rules(signature: Signature, group: str) -> list[Rule]:
    """What it takes to keep one value of each weight for each line, in shared memory."""
    return [
        Rule(
            f"not LineWeights or {operand.field}.{group}.period == 1",
            f"needs one {operand.name} for all rows; it changes every {{{operand.field}.{group}.repeat}}",
        )
        for operand in signature.weights
    ]


def span_rule(group: str, width: str) -> Rule:
    return Rule(
        f"{group}.rank <= 2 or {group}.span % {width} == 0",
        f"needs the two fastest {group} axes to hold a multiple of {{{width}}} elements;"
        f" they hold {{{group}.span}}",
    )


def weights_per_vector(width: str, default: str) -> tuple[Parameter, Rule]:
    """The parameter that says how many values a weight has in a vector, and its constraint."""
    constraint = Rule(
        f"WeightsPerVector <= min(2, {width}) or WeightsPerVector == {width}",
        f"WeightsPerVector ({{WeightsPerVector}}) must be 0, 1, 2 or {width} ({{{width}}})",
    )
    return Parameter("WeightsPerVector", "k", default, least=0, most=16), constraint


def weight_rules(
    signature: Signature,
    group: str,
    width: str,
    distinct: Mapping[str, str],
    edges: str = "0",
    runs: str = "0",
) -> Iterator[Rule]:
    """What it takes for each weight to have its `distinct` values in a vector along a group of axes.

    With `edges`, a vector may start anywhere. With `runs`, it stays within the group's fastest axis.
    """
    for operand in signature.weights:
        name, values = operand.name, distinct[operand.field]
        stride, repeat = (f"{operand.field}.{group}.{term}" for term in ("stride", "repeat"))
        yield from vector_rules(signature, operand, group, width, f"{edges} or {values} != {width}")
        if operand.access and (own := operand.access.stride) is not None:
            otherwise = f"needs {name} to have stride {own} along {_ALONG[group]}; it has {{{stride}}}"
            yield Rule(f"{width} == 1 or {stride} == {own}", otherwise)
        yield Rule(
            f"where({runs}, {'1' if operand.access else f'{stride} == 0'},"
            f" {values} == 0 or {values} >= {width} or {repeat} % {width} == 0"
            f" or ({values} == 2 and {repeat} > {width}))",
            f"needs at most {{{values}}} value(s) of {name} in {{{width}}} elements;"
            f" it changes every {{{repeat}}}",
        )


def distinct_values(
    signature: Signature, width: str, edges: str = "0", within_run: str = "0"
) -> dict[str, str]:
    """How many values each weight has in a vector. The tile says that only for one with no access."""
    return {
        operand.field: _distinct(operand.access, width, edges, within_run) for operand in signature.weights
    }


def _distinct(access: Access | None, width: str, edges: str, within_run: str) -> str:
    if access is None:
        return "WeightsPerVector"
    if access.stride is None:
        return "0"
    is_whole = f"{within_run} or {int(access.is_whole)} and not {edges}"
    return f"where({is_whole}, {width}, 0)" if access.stride else f"where({is_whole}, 1, 2 * ({width} > 2))"
