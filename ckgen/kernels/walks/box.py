"""`box`: transposes and permutes of any lengths, through shared memory.

The *source* is the input that lies in another order than the output. A box has three axes, numbered in the
output's order: the output's two fastest, and of the others the one that is fastest for the source. In the
source's order, the same three are called near, next and far.

A *run* is a part of a box that is contiguous in the source, or in the output, and *joins* up to three axes.
A *stretch* is a part of the output whose runs hand their first elements on to the run before them.
"""

from collections.abc import Iterable
from functools import reduce

from ckgen.kernels.costs import Walk, Work, cost_model
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.walks.access import (
    ACCESS,
    BLOCK_SIZE,
    INDEX_BITS,
    INDEX_FITS,
    SECTOR_BYTES,
    SHARED_FITS,
    VECTOR_SIZE,
    power_of_two,
)
from ckgen.language.integers.rules import Rule
from ckgen.operators.operand import Operand
from ckgen.problems.terms import MAX_RANK

_AXES = range(3)
_TO_LOCATE = 70  # instructions, to find and read a weight of one vector, as timed on an H200
_SOURCE_ORDER = ("near", "next", "far")
_ARGUMENTS = (
    *("blocks", "fewest_tiles", "more_tiles", "most_tiles", "middle"),
    *(f"{name}{axis}" for name in ("turn", "length", "extent", "pitch") for axis in _AXES),
    *("source", "dense", "source_joined", "place0", "order_near", "row_stride"),
    *(f"{name}_{place}" for name in ("order", "stride", "pitch") for place in ("next", "far")),
    *("output_joined", "plane_step", "ragged", "halo", "stretch", "stretch_step"),
    *("period", "row_pitch", "plane_pitch", "swizzle"),
)


@register_kernel("box")
def box_kernel(signature: Signature) -> Kernel:
    volume = "MPerBlock * NPerBlock"
    output_bytes = signature.bytes[signature.full[-1].field]
    values = {"volume": volume, "sector": f"max(VectorSize, {SECTOR_BYTES} // {output_bytes})"}
    values |= _source(signature) | _axes() | _extents() | _grid() | _runs(signature) | _pitches()
    rules = (
        INDEX_FITS,
        *(_dense_output(signature, operand) for operand in signature.full if operand.output),
        Rule(
            "stride_near == 1 or stored.size == 1",
            "needs its transposed input to have an axis of stride 1; the least is {stride_near}",
        ),
        Rule("blocks < 2 ** 32", "numbers its blocks in 32 bits, and this problem needs {blocks}"),
        SHARED_FITS,
    )
    return Kernel(
        "kernels/box.hip",
        (
            BLOCK_SIZE,
            VECTOR_SIZE,
            Parameter("MPerBlock", "m", "256 // bytes", least=4),
            Parameter("NPerBlock", "n", "64", least=4),
            *ACCESS,
        ),
        (
            power_of_two("VectorSize"),
            Rule(f"{volume} <= 16384", f"a box has at most 16384 elements; this one has {{{volume}}}"),
            INDEX_BITS,
        ),
        Recipe(
            steps=(Step("blocks", shared="shared"),),
            arguments={name: name for name in _ARGUMENTS} | {"stored": "stored.axes"},
            rules=rules,
            values=values,
        ),
        {operand.field: "VectorSize" for operand in signature.operands},
        block_takes=("MPerBlock", "NPerBlock"),
    )


def _first(cases: Iterable[tuple[str, object]]) -> str:
    """The value of the first (condition, value) that holds, or else of the last."""
    *earlier, (_, last) = cases
    return "".join(f"{value} if {condition} else " for condition, value in earlier) + str(last)


def _rank(name: str, axis: int) -> str:
    """An axis's place when the three are sorted by the value `name`. Equals keep their order."""
    others = (other for other in _AXES if other != axis)
    return " + ".join(f"({name}{other} {'<=' if other < axis else '<'} {name}{axis})" for other in others)


def _dense_output(signature: Signature, output: Operand) -> Rule:
    """Rules that an element's index in the output's order is its offset, and that vectors are aligned."""
    field = output.field
    size = f"min(16, VectorSize * {signature.bytes[field]})"
    axes = (f"(stored.rank <= {i} or {field}.stored.strides[{i}] == faster{i})" for i in range(MAX_RANK))
    return Rule(
        f"{field}.count == 0 or ({field}.alignment >= {size} and {' and '.join(axes)})",
        f"needs {output.name} dense, in the last output's order, and aligned to {{{size}}} bytes",
    )


def _source(signature: Signature) -> dict[str, str]:
    """The last input whose strides do not rise with the output's, or else the first input."""
    inputs = [operand for operand in signature.full if not operand.output] or list(signature.full)
    values = {}
    for operand in inputs:
        steps = [f"abs({operand.field}.stored.strides[{i}])" for i in range(MAX_RANK)]
        falls = (f"0 < {steps[i]} < {steps[i - 1]}" for i in range(1, MAX_RANK))
        values[f"{operand.field}_turns"] = " or ".join(falls)

    def of_source(texts: Iterable[object]) -> str:
        return _first(reversed([(f"{o.field}_turns", text) for o, text in zip(inputs, texts, strict=True)]))

    values["source"] = of_source(map(signature.operands.index, inputs))
    values["source_bytes"] = of_source(signature.bytes[operand.field] for operand in inputs)
    for i in range(MAX_RANK):
        values[f"source{i}"] = of_source(f"{operand.field}.stored.strides[{i}]" for operand in inputs)
    last = " + ".join(f"(stored.lengths[{i}] - 1) * source{i}" for i in range(MAX_RANK))
    forwards = " and ".join(f"source{i} >= 0" for i in range(MAX_RANK))
    return values | {"dense": f"{forwards} and {last} == stored.size - 1"}


def _axes() -> dict[str, str]:
    """Each box axis's length, its stride in the source, and its place in the source's order."""
    values = {"faster0": "1"}  # a dense output's strides
    for i in range(MAX_RANK):
        values[f"faster{i + 1}"] = f"faster{i} * stored.lengths[{i}]"
        values[f"distance{i}"] = f"abs(source{i}) if source{i} else 2 ** 62"  # absent axes come last
    others = range(2, MAX_RANK)
    values["least_distance"] = reduce("min({}, {})".format, (f"distance{i}" for i in others))

    def of_third(text: str) -> str:
        return _first((f"distance{i} == least_distance", text.format(i)) for i in others)

    values |= {"stride0": "source0", "stride1": "source1", "stride2": of_third("source{}")}
    values |= {"step0": "distance0", "step2": "least_distance", "length2": of_third("stored.lengths[{}]")}
    # Where axis 2 alone gives the source long runs, axis 0 takes in axis 1, and tiles cut across its rows.
    values["folded"] = "step2 == 1 and 2 * length2 > NPerBlock"
    values["length0"] = "faster2 if folded else faster1"
    values["length1"] = "1 if folded else stored.lengths[1]"
    values["step1"] = "2 ** 62 if folded else distance1"
    values["plane_step"] = of_third("faster{}")
    values["middle"] = "plane_step // faster2"  # the elements along the output's axes between 1 and 2
    values |= {f"place{i}": _rank("step", i) for i in _AXES}
    for place, word in enumerate(_SOURCE_ORDER):
        values[f"order_{word}"] = _first((f"place{i} == {place}", i) for i in _AXES)
        for name in ("length", "stride", "tiles", "staged"):
            values[f"{name}_{word}"] = _first((f"place{i} == {place}", f"{name}{i}") for i in _AXES)
    return values


def _extents() -> dict[str, str]:
    """Runs of MPerBlock in the output and NPerBlock in the source. Room that is left goes to the output's."""
    values: dict[str, str] = {}
    beside = ("least1 * least2", "extent0 * least2", "extent0 * extent1")
    for i in _AXES:
        values |= {
            f"least{i}": f"max(1, min(length{i}, max(MPerBlock // faster{i}, NPerBlock // step{i})))",
            f"room{i}": f"max(1, volume // ({beside[i]}))",
            # An axis is cut into even tiles, of whole sectors where that wastes little room.
            f"grain{i}": f"min(sector, pow2_down(room{i} // 4))",
            f"tiles{i}": f"1 if length{i} <= room{i} else cdiv(length{i}, room{i} - room{i} % grain{i})",
            f"extent{i}": f"min(length{i}, cdiv(length{i}, tiles{i} * grain{i}) * grain{i})",
        }
    return values


def _grid() -> dict[str, str]:
    """Blocks count through the axes in turn, from the one with the fewest tiles."""
    values = {f"turn{i}": _rank("tiles", i) for i in _AXES}
    for turn, name in enumerate(("fewest_tiles", "more_tiles", "most_tiles")):
        values[name] = _first((f"turn{i} == {turn}", f"tiles{i}") for i in _AXES)
    return values | {"blocks": "tiles0 * tiles1 * tiles2 * (stored.size // (length0 * length1 * length2))"}


def _runs(signature: Signature) -> dict[str, str]:
    """How many axes each side's runs join, and what the output's need in order to be whole sectors."""
    # A vector of an input that is not staged may cross from the first axis into the second, and no further.
    lone_input = sum(not operand.output or bool(operand.prior) for operand in signature.operands) == 1
    return {
        "joins_next": "tiles_near == 1 and stride_next == length_near and not folded",
        "joins_far": "tiles_next == 1 and stride_far == length_near * length_next",
        "source_joined": "1 + joins_next + (joins_next and joins_far)",
        "joins_planes": "tiles1 == 1 and middle == 1" if lone_input else "0",
        "output_joined": "1 if tiles0 > 1 else 2 + joins_planes",
        # Every one of the output's runs starts and ends at a multiple of this.
        "run_unit": "gcd(extent0, length0) if output_joined == 1"
        " else length0 * gcd(extent1, length1) if output_joined == 2 else faster2 * gcd(extent2, length2)",
        "ragged": "run_unit % sector > 0",
        "halo": "sector - gcd(run_unit, sector) if output_joined == 1 else 0",
        "staged0": "extent0 + halo",
        "staged1": "extent1",
        "staged2": "extent2",
        # A halo may go on into the next row. In the last row it reads what only a dense source has.
        "spills": "halo > 0 and dense and place0 >= source_joined",
        "stretch": "faster2 if spills else length0",
        "stretch_step": "length0 if spills else 0",  # along axis 1
        "period": "min(faster1, 2 ** 15)",  # a row, cut short where it is longer than any box
        "row_stride": "stride1 - faster1 * stride0",  # what the source's offset gains when axis 0 starts over
    }


def _pitches() -> dict[str, str]:
    """The box's strides in shared memory. Each is the source's, modulo a vector, so vectors stay aligned."""

    def padded(covered: str, stride: str) -> str:
        """Leaves room for the vectors that cover both ends."""
        return f"{covered} + VectorSize - 1 + ({stride} - {covered} + 1) % VectorSize"

    twos = " + ".join(f"(apart % {16 << i} == 0)" for i in range(5))
    values = {
        # What a position gains when axis 0 starts over, and when axis 1 does.
        "row_pitch": "row_stride % VectorSize if folded or tiles0 > 1 else pitch1 - length0 * pitch0",
        "plane_pitch": "pitch2 - faster2 * pitch0 - stored.lengths[1] * row_pitch",
        "row_gaps": "cdiv(staged0, faster1) * (row_stride % VectorSize) if folded or spills else 0",
        "pitch_near": "1",
        "pitch_next": f"stride_next if source_joined > 1 else {padded('staged_near', 'stride_next')}",
        "plane": "pitch_next * (staged_next - 1) + staged_near + row_gaps * (place0 == 1)",
        "pitch_far": f"stride_far if source_joined > 2 else {padded('plane', 'stride_far')}",
        "covered": "pitch_far * (staged_far - 1) + plane + row_gaps * (place0 == 2) + VectorSize - 1",
        "shared": "cdiv(covered, 8 * VectorSize) * 8 * VectorSize * source_bytes",
        # How many vectors lie between neighbouring threads' elements, or between their rows if those are
        # contiguous; and its lowest bit above the three that choose a bank.
        "apart": "pitch1 // VectorSize if pitch0 == 1 and pitch1 % (2 * VectorSize) == 0 else pitch0",
        "swizzle": f"24 if apart % 2 else 3 + {twos}",
    }
    for i in _AXES:
        values[f"pitch{i}"] = _first((f"order_{word} == {i}", f"pitch_{word}") for word in _SOURCE_ORDER)
    return values


def _is_in_order(work: Work, field: str) -> bool:
    """Whether an operand lies as the result does, or differs from it only by being broadcast."""
    strides = work.terms[f"{field}.stored.strides"][: work.terms["stored.rank"]]
    moving = [stride for stride in strides if stride]
    return bool(work.terms[f"{field}.follows"]) or (0 in strides and moving == sorted(moving))


@cost_model("box")
def _walk(
    work: Work, *, BlockSize: int, VectorSize: int, extent0: int, extent1: int, extent2: int, ragged: int
) -> Walk:
    vectors = -(-extent0 * extent1 * extent2 // (BlockSize * VectorSize))
    return Walk(
        accesses=vectors,
        width=VectorSize,
        registers=48,
        trips=1 + vectors * bool(work.weights),
        is_overkill=all(_is_in_order(work, name) for name in work.full) or work.terms["stored.rank"] < 2,
        traffic={"ragged pieces": ragged / 10},
        instructions={"locating weights": _TO_LOCATE * vectors * work.weights},
    )
