"""`sweep` and `split`: Composable Kernel's M x K tiles, with its parameters."""

from functools import reduce
from math import log2

from ckgen.kernels.costs import Walk, Work, cost_model
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.walks.access import (
    ACCESS,
    INDEX_BITS,
    INDEX_FITS,
    SECTOR_BYTES,
    SHARED_FITS,
    divides,
    power_of_two,
    span_rule,
    vector_rules,
)
from ckgen.language.integers.rules import Rule
from ckgen.tensors.specs import WIDEST_ACCESS


def _vectors(signature: Signature) -> tuple[list[Parameter], dict[str, str], dict[str, str]]:
    """A vector size for each operand and an axis for the broadcast ones, under the operator's names."""
    spell = signature.operator.spellings
    dim, size = (spell.get(name, name) for name in ("XYSrcVectorDim", "XSrcVectorSize"))
    dims = (
        "VectorDim",
        "XYSrcVectorDim",
        "XYVectorDim",
        "InSrcVectorDim",
        "XSrcYDstVectorDim",
        "XDyDxVectorDim",
    )
    parameters = {
        dim: Parameter(dim, "d", "1", aliases=dims, least=0, most=1),
        size: Parameter(size, "v", "1", aliases=("VectorSize", "XSrcVectorSize", "InSrcVectorSize"), most=16),
    }
    widths, directions = {}, {}
    for operand in signature.operands:
        if operand in signature.summed:
            continue
        title = operand.field.title().replace("_", "")
        direction = dim
        if operand.spans == "kept":
            if not operand.output or operand.is_listed:
                continue
            new = Parameter("SaveMeanInvStdDstVectorSize", "sv", "1", most=16)
            direction = "0"
        elif operand.spans == "weights":
            direction = f"{title}SrcVectorDim"
            parameters[direction] = Parameter(direction, f"{title.lower()}d", dim, least=0, most=1)
            new = Parameter(
                f"{title}SrcVectorSize", title.lower(), f"where({direction} == {dim}, {size}, 1)", most=16
            )
        elif operand.output:
            new = Parameter(
                "YDstVectorSize", "y", size, aliases=("OutDstVectorSize", "DXDstVectorSize"), most=16
            )
        else:
            new = parameters[size]
        name = spell.get(new.name, new.name)
        parameters.setdefault(
            name, Parameter(name, new.short, new.default, "", (new.name, *new.aliases), most=16)
        )
        widths[operand.field], directions[operand.field] = name, direction
    return list(parameters.values()), widths, directions


def _kernel(signature: Signature, split: bool) -> Kernel:
    vectors, widths, directions = _vectors(signature)
    state = signature.state_bytes
    constraints = [
        Rule(
            "MThreadClusterSize * KThreadClusterSize == BlockSize",
            "MThreadClusterSize ({MThreadClusterSize}) x KThreadClusterSize ({KThreadClusterSize})"
            " must equal BlockSize ({BlockSize})",
        ),
        Rule(
            "pow2_up(KThreadClusterSize) == KThreadClusterSize or KThreadClusterSize % 64 == 0",
            "KThreadClusterSize ({KThreadClusterSize}) must be a power of two or a multiple of 64",
        ),
        Rule(
            "MThreadSliceSize * KThreadSliceSize <= 512",
            "MThreadSliceSize ({MThreadSliceSize}) x KThreadSliceSize ({KThreadSliceSize}) is over 512",
        ),
        INDEX_BITS,
    ]
    rules = [INDEX_FITS]
    cell: dict[int, list[str]] = {0: ["1"], 1: ["1"]}
    for operand in signature.operands:
        if width := widths.get(operand.field):
            direction = directions[operand.field]
            constraints.append(power_of_two(width))
            for axis, group in enumerate(("kept", "reduced")):
                other = f"{direction} != {axis}"
                constraints.append(divides(width, f"{'MK'[axis]}ThreadSliceSize", other))
                if operand.spans != "kept":
                    cell[axis].append(f"where({other}, 1, {width})")
                if operand.spans != "weights" and direction in (str(axis), vectors[0].name):
                    rules += vector_rules(signature, operand, group, width, other)
    limits = [SHARED_FITS]
    if any(operand.is_table for operand in signature.operands):
        limits.append(
            Rule("cell_m == 1", "moves {cell_m} rows in a vector, and each takes its own entry of a table")
        )
    operator = signature.operator
    if operator.needs_plain_vectors or operator.has_blocks or operator.lead.is_gathered:
        cause = "moves vectors, which it cannot with pairs, groups, blocks or an index for each element"
        limits.append(Rule("cell_m * cell_k == 1", cause))
    for group, width in (("kept", "cell_m"), ("reduced", "cell_k")):
        length = (
            f"needs the {group} axes to hold a multiple of {{{width}}} elements; they hold {{{group}.size}}"
        )
        rules += [Rule(f"{group}.size % {width} == 0", length), span_rule(group, width)]
    values = {
        "cell_m": reduce("max({}, {})".format, dict.fromkeys(cell[0])),
        "cell_k": reduce("max({}, {})".format, dict.fromkeys(cell[1])),
        "along_k": vectors[0].name,
        "rows_per_store": next(
            (widths[o.field] for o in signature.operands if o.spans == "kept" and o.field in widths), "1"
        ),
        "row_tiles": "cdiv(kept.size, MThreadClusterSize * MThreadSliceSize)",
        "tiles": "max(1, cdiv(reduced.size, KThreadClusterSize * KThreadSliceSize))",
        "chunk": "cdiv(tiles, MaxSplits)" if split else "tiles",
        "parts": "cdiv(tiles, chunk)",
        "blocks": "row_tiles * parts",
        "shared": f"{state} * (32 + where(along_k, 0, BlockSize))",
    }
    last = Step("blocks" if signature.operator.applies else "row_tiles", shared="shared")
    return Kernel(
        "kernels/sweep.hip",
        (
            Parameter("BlockSize", "b", "256", infer="MThreadClusterSize * KThreadClusterSize"),
            Parameter("MThreadClusterSize", "mc", "1", infer="max(1, BlockSize // KThreadClusterSize)"),
            Parameter("KThreadClusterSize", "kc", "max(1, BlockSize // MThreadClusterSize)"),
            *vectors[:2],
            Parameter("MThreadSliceSize", "ms", f"where({vectors[0].name}, 1, {vectors[1].name})", most=64),
            Parameter("KThreadSliceSize", "ks", f"where({vectors[0].name}, {vectors[1].name}, 1)", most=256),
            *vectors[2:],
            *([Parameter("MaxSplits", "g", "128", most=4096)] if split else []),
            *ACCESS,
        ),
        tuple(dict.fromkeys(constraints)),
        Recipe(
            steps=(Step("blocks", shared="shared"), last) if split else (last,),
            arguments={"kept": "kept.axes", "reduced": "reduced.axes"}
            | {name: name for name in ("row_tiles", "tiles", "chunk", "parts")},
            rules=tuple(rules),
            limits=tuple(limits),
            values=values,
            workspace=f"kept.size * parts * {state}" if split else "0",
        ),
        widths,
        directions,
        block_takes=("MThreadClusterSize * MThreadSliceSize", "KThreadClusterSize * KThreadSliceSize"),
    )


register_kernel("sweep")(lambda signature: _kernel(signature, split=False))
register_kernel("split")(lambda signature: _kernel(signature, split=True))


@cost_model("sweep", "split")
def _walk(
    work: Work,
    *,
    MThreadClusterSize: int,
    KThreadClusterSize: int,
    MThreadSliceSize: int,
    KThreadSliceSize: int,
    along_k: int,
    cell_m: int,
    cell_k: int,
    tiles: int,
    chunk: int,
    MaxSplits: int = 0,
) -> Walk:
    slices = MThreadSliceSize * KThreadSliceSize
    width = cell_k if along_k else cell_m
    across = (KThreadClusterSize if along_k else MThreadClusterSize) * width * work.size
    return Walk(
        accesses=chunk * slices / width,
        width=width,
        registers=40 + slices * work.inputs,
        merges=MThreadSliceSize * (chunk + log2(KThreadClusterSize)),
        trips=chunk,
        is_overkill=width == 1 and max(map(work.vector_bytes, ("reduced", "line"))) == WIDEST_ACCESS,
        reads_twice=MaxSplits > 0 or tiles > 1,
        traffic={
            "short pieces": SECTOR_BYTES / min(across, work.run_bytes("reduced" if along_k else "kept"))
        },
    )
