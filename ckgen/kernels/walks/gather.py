"""`gather`: a thread takes whole rows, in which each element has an index into tables."""

from itertools import chain

from ckgen.kernels.costs import Walk, Work, cost_model
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.walks.access import (
    ACCESS,
    BLOCK_SIZE,
    INDEX_BITS,
    INDEX_FITS,
    VECTOR_SIZE,
    power_of_two,
    vector_rules,
)
from ckgen.language.integers.rules import Rule
from ckgen.operators.addressing import Counter
from ckgen.tensors.specs import WIDEST_ACCESS


@register_kernel("gather")
def gather(signature: Signature) -> Kernel:
    program = signature.program
    assert program
    indices = {program.steps[step].atom for step in program.needed(chain(*program.tables.values()))}
    distinct = {}
    rules = [
        INDEX_FITS,
        Rule("reduced.rank <= 2", "needs a row of at most 2 axes; it has {reduced.rank}"),
        Rule(
            "kept.lengths[0] % VectorSize == 0",
            "needs entries divisible by {VectorSize}; they have {kept.lengths[0]}",
        ),
    ]
    for operand in signature.operands:
        field, addressing = operand.field, operand.addressing
        is_index = (str(addressing.axis) if isinstance(addressing, Counter) else operand.key) in indices
        is_vector = operand.output or operand.is_gathered
        is_single = "1" if is_index else "0" if is_vector or operand.spans == "kept" else "Broadcast"
        distinct[field] = "VectorSize" if is_vector else is_single
        if is_vector:
            rules += vector_rules(signature, operand, "kept", "VectorSize", "VectorSize == 1")
        rules.append(
            Rule(
                f"VectorSize == 1 or not {is_single} or {field}.kept.stride == 0",
                f"needs {operand.name} constant along an entry; it has stride {{{field}.kept.stride}}",
            )
        )
    return Kernel(
        "kernels/gather.hip",
        (
            BLOCK_SIZE,
            VECTOR_SIZE,
            Parameter("ElementsPerBatch", "e", "4", most=32),
            Parameter("Broadcast", "o", "0", least=0, most=1),
            *ACCESS,
        ),
        (power_of_two("VectorSize"), INDEX_BITS),
        Recipe(
            steps=(Step("cdiv(kept.size, BlockSize * VectorSize)"),),
            arguments={"kept": "kept.axes", "reduced": "reduced.axes"},
            rules=tuple(rules),
        ),
        widths=dict.fromkeys(distinct, "VectorSize"),
        block_takes=("BlockSize * VectorSize", "ElementsPerBatch"),
        distinct=distinct,
    )


@cost_model("gather")
def _walk(work: Work, *, VectorSize: int, ElementsPerBatch: int, Broadcast: int) -> Walk:
    length = work.terms["reduced.size"]
    batches = -(-length // ElementsPerBatch)
    return Walk(
        accesses=length,
        width=VectorSize,
        registers=32 + ElementsPerBatch * (2 + VectorSize // 2),
        trips=2 * batches,
        is_overkill=VectorSize == 1 and work.run_bytes("kept") % WIDEST_ACCESS == 0,
        instructions={"weights by lane": 2 * VectorSize * length * work.inputs * (not Broadcast)},
    )
