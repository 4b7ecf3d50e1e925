"""`window`: a thread takes whole windows of an image, or adds up the windows that cover one of its places."""

from ckgen.kernels.costs import Walk, Work, cost_model
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.walks.access import (
    ACCESS,
    BLOCK_SIZE,
    INDEX_BITS,
    INDEX_FITS,
    SECTOR_BYTES,
    VECTOR_SIZE,
    passed,
    power_of_two,
    vector_rules,
)
from ckgen.language.formula.windows import Slide
from ckgen.language.integers.rules import Rule
from ckgen.operators.operand import Operand
from ckgen.operators.windows import MAX_AXES

_ANY_TAPS = 4  # in a batch, where the tile does not fix them


def _track(axis: int, overlaps: bool) -> dict[str, str]:
    """The values of templates/kernels/window.hip's Track, whose names end in the axis."""
    values = {name: f"slide.{name}[#]" for name in Slide._fields}
    cells = "cdiv(before# + length#, stride#) - before# // stride#"
    places = f"where(Taps, {cells}, length#)" if overlaps else "windows#"
    gap = "where(Taps, 1, stride#)" if overlaps else "1"
    values |= {
        "tap_step": "stride# // gcd(stride#, dilation#)" if overlaps else "1",
        "window_step": "dilation# // gcd(stride#, dilation#)",
        "visits": "cdiv(size#, tap_step#)",
        "places": f"{gap} * cdiv({places}, {gap} * PlacesPerThread)" if axis == 1 else places,
    }
    named = {f"{name}#": text for name, text in values.items()}
    for name in "size", "stride", "dilation", "places":
        named[f"{name}#_reciprocal"] = f"cdiv(2 ** 32, max(1, {name}#))"
    return {name.replace("#", str(axis)): text.replace("#", str(axis)) for name, text in named.items()}


def _values_in_a_vector(operand: Operand) -> str:
    if operand.is_image:
        return "where(ImageByLane, 0, VectorSize)"
    return "VectorSize" if operand.spans == "all" or operand.output else "0"


@register_kernel("window")
def window(signature: Signature) -> Kernel:
    distinct = {operand.field: _values_in_a_vector(operand) for operand in signature.operands}
    written = next(operand for operand in signature.operands if operand.output)
    values = {
        "length": "reduced.size",
        "has_channels_together": f"VectorSize > 1 or {written.field}.planes.stride == 1",
        "vectors": "where(has_channels_together, max(1, planes.lengths[0] // VectorSize), 1)",
        "vectors_reciprocal": "cdiv(2 ** 32, vectors)",
        "threads": "planes.size // VectorSize * places0 * places1 * places2",
    }
    for axis in range(MAX_AXES):
        values |= _track(axis, signature.operator.overlaps)
    strides = {
        f"{operand.field}_{group}{axis}": f"{operand.field}.{group}.strides[{axis}]"
        for operand in signature.operands
        for group in (("image",) if operand.is_image else ("windows", "taps"))
        for axis in range(MAX_AXES)
    }
    rules = [
        INDEX_FITS,
        Rule("IndexBits == 64 or threads < 2 ** 31", "has 32-bit indices, and would need {threads} threads"),
        Rule(
            "not Taps or size0 == Taps == size1 and stride0 == Stride == stride1 and length0 * length1 > 0"
            " and before2 == 0 and dilation0 * dilation1 * length2 * size2 * windows2 == 1",
            "takes {Taps} x {Taps} taps at stride {Stride}, on images of two axes, with no dilation;"
            " there are {size1} x {size0} at strides {stride1} and {stride0}",
        ),
        Rule(
            "planes.lengths[0] % VectorSize == 0",
            "needs channels divisible by {VectorSize}; there are {planes.lengths[0]}",
        ),
    ]
    for operand in (operand for operand in signature.operands if distinct[operand.field] != "0"):
        rules += vector_rules(signature, operand, "planes", "VectorSize", f"{distinct[operand.field]} <= 1")
    return Kernel(
        "kernels/window.hip",
        (
            BLOCK_SIZE,
            VECTOR_SIZE,
            Parameter("Taps", "t", "0", least=0, most=7),
            Parameter("Stride", "s", "0", least=0, most=4),
            Parameter("PlacesPerThread", "p", "1", most=16),
            Parameter("ImageByLane", "l", "0", least=0, most=1),
            *ACCESS,
        ),
        (
            power_of_two("VectorSize"),
            INDEX_BITS,
            Rule("(Taps > 0) == (Stride > 0)", "Taps and Stride go together"),
        ),
        Recipe(
            steps=(Step("cdiv(threads, BlockSize)"),),
            arguments={"planes": "planes.axes", **passed(" ".join(values)), **strides},
            rules=tuple(rules),
            values=values,
        ),
        widths=dict.fromkeys(distinct, "VectorSize"),
        index_arguments=True,
        distinct=distinct,
    )


@cost_model("window")
def _walk(
    work: Work,
    *,
    VectorSize: int,
    Taps: int,
    PlacesPerThread: int,
    ImageByLane: int,
    IndexBits: int,
    visits0: int,
    visits1: int,
    visits2: int,
    has_channels_together: int,
) -> Walk:
    batches = 1 if Taps else -(-visits0 // _ANY_TAPS) * visits1 * visits2
    batch = PlacesPerThread * (Taps**2 or _ANY_TAPS)
    is_strided = has_channels_together and any(work.terms[f"{name}.planes.stride"] > 1 for name in work.full)
    return Walk(
        accesses=batches * batch,
        width=VectorSize,
        registers=32 + (Taps**2 or batch) * -(-VectorSize * work.read_bytes // 4),
        trips=batches,
        traffic={
            "short pieces": is_strided * SECTOR_BYTES / (VectorSize * work.size),
            "taps that are read again": not Taps,
        },
        instructions={
            "weights by lane": 4 * ImageByLane * VectorSize * batches * batch,
            "wide indices": 10 * batches * batch * ((IndexBits > 32) + (not Taps)),
        },
    )
