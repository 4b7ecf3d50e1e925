"""`tile`: Composable Kernel's transposing kernel, whose threads turn square cells in registers."""

from functools import reduce

from ckgen.kernels.costs import Walk, Work, cost_model
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.walks.access import (
    ACCESS,
    INDEX_BITS,
    INDEX_FITS,
    SECTOR_BYTES,
    divides,
    power_of_two,
    span_rule,
)
from ckgen.kernels.walks.map import vector_lists
from ckgen.language.integers.rules import Rule
from ckgen.tensors.specs import WIDEST_ACCESS


@register_kernel("tile")
def tile_kernel(signature: Signature) -> Kernel:
    lists, widths = vector_lists(signature, "1")
    values = {"cell": reduce("max({}, {})".format, widths.values())}
    rules = [INDEX_FITS]
    mask = []
    for index, operand in enumerate(signature.operands):
        field = operand.field
        width = widths[operand.field]
        size = f"min(16, {width} * {signature.bytes[field]})"
        for group in ("fast", "cross"):
            values[f"{field}_{group}"] = (
                f"{field}.{group}.run % {width} == 0 and {field}.{group}.align >= {size}"
            )
        mask.append(f"{field}_fast * {1 << index}")
        found = " and ".join(f"{{{field}.{g}.run}} at {{{field}.{g}.align}} bytes" for g in ("fast", "cross"))
        rules.append(
            Rule(
                f"{field}_fast or {field}_cross",
                f"needs {operand.name} in contiguous runs of a multiple of {{{width}}} elements, aligned to"
                f" {{{size}}} bytes, along one of the tile's axes; its runs are {found}",
            )
        )
    values |= {
        "n_tiles": "cdiv(fast.size, NPerBlock)",
        "blocks": "n_tiles * cdiv(cross.size, MPerBlock)",
    }
    grid = "(MPerBlock // MPerThread) * (NPerBlock // NPerThread)"
    order = "ThreadClusterArrangeOrder"
    return Kernel(
        "kernels/tile.hip",
        (
            Parameter("MPerBlock", "m", "32", aliases=("M0PerBlock",), most=4096),
            Parameter("NPerBlock", "n", "32", aliases=("M1PerBlock",), most=4096),
            Parameter("MPerThread", "mt", "4", aliases=("M0PerThread",), most=16),
            Parameter("NPerThread", "nt", "4", aliases=("M1PerThread",), most=16),
            Parameter("BlockSize", "b", f"max(1, min(1024, {grid}))"),
            Parameter(order, "o", "1 - item", least=0, most=1, count=2),
            *lists,
            *ACCESS,
        ),
        (
            divides("MPerThread", "MPerBlock"),
            divides("NPerThread", "NPerBlock"),
            Rule(f"{grid} <= BlockSize", f"the tile needs {{{grid}}} threads; BlockSize is {{BlockSize}}"),
            Rule(f"{order}[0] != {order}[1]", f"{order} must be [0, 1] or [1, 0]"),
            *map(power_of_two, widths.values()),
            *(divides(width, size) for width in widths.values() for size in ("MPerThread", "NPerThread")),
            INDEX_BITS,
        ),
        Recipe(
            steps=(Step("blocks"),),
            arguments={"cross": "cross.axes", "fast": "fast.axes", "n_tiles": "n_tiles", "blocks": "blocks"}
            | {"along_fast": " + ".join(mask)},
            rules=(*rules, span_rule("cross", "cell")),
            values=values,
        ),
        widths,
        block_takes=("MPerBlock", "NPerBlock"),
    )


@cost_model("tile")
def _walk(work: Work, *, MPerBlock: int, NPerBlock: int, MPerThread: int, NPerThread: int, cell: int) -> Walk:
    terms = work.terms
    lengths = (terms["fast.size"], terms["cross.lengths"][0])
    pieces = (
        min(length, most) * work.size for length, most in zip(lengths, (NPerBlock, MPerBlock), strict=True)
    )
    is_ragged = any(length * work.size % SECTOR_BYTES for length in lengths)
    return Walk(
        accesses=MPerThread * NPerThread / cell,
        width=cell,
        registers=32 + MPerThread * NPerThread * work.inputs,
        is_overkill=all(abs(terms[f"{name}.fast.stride"]) <= 1 for name in work.full),
        traffic={
            "short pieces": sum(SECTOR_BYTES / piece for piece in pieces) / 4,
            "ragged pieces": is_ragged / 4,
            "narrow accesses": WIDEST_ACCESS / (cell * work.size) / 8,
        },
    )
