"""`map`: a flat walk, for operators with no reduction. It takes Composable Kernel's parameters."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import takewhile
from math import prod

from ckgen.kernels.costs import Walk, Work, cost_model
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.kernels.walks.access import (
    ACCESS,
    BLOCK_SIZE,
    INDEX_BITS,
    INDEX_FITS,
    SECTOR_BYTES,
    distinct_values,
    divides,
    power_of_two,
    vector_rules,
    weight_rules,
    weights_per_vector,
)
from ckgen.language.integers.rules import Rule


def vector_lists(signature: Signature, default: str) -> tuple[list[Parameter], dict[str, str]]:
    """The width of an access for each input and output: the parameters, and each operand's entry in them."""
    parameters = []
    widths: dict[str, str] = {}
    for name, short, output in (("InScalarPerVector", "in", False), ("OutScalarPerVector", "out", True)):
        fields = [operand.field for operand in signature.operands if operand.output == output]
        parameters.append(
            Parameter(name, short, default, aliases=(f"{name}Seq",), most=16, count=len(fields))
        )
        widths |= {field: f"{name}[{index}]" for index, field in enumerate(fields)}
    return parameters, widths


@register_kernel("map")
def map_kernel(signature: Signature) -> Kernel:
    lists, widths = vector_lists(signature, "ScalarPerVector")
    weight, constraint = weights_per_vector("ScalarPerVector", "0")
    for_weights = [weight, Parameter("Dense", "d", "0", least=0, most=1)] if signature.weights else []
    own = distinct_values(signature, "ScalarPerVector").items()
    distinct = {field: f"where(WeightsPerVector, {values}, 0)" for field, values in own}
    return Kernel(
        "kernels/map.hip",
        (
            BLOCK_SIZE,
            Parameter("ScalarPerVector", "v", "16 // bytes", infer="gcd(MPerThread, 16)", most=16),
            Parameter("MPerThread", "m", "ScalarPerVector", most=128),
            *lists,
            *for_weights,
            *ACCESS,
        ),
        (
            power_of_two("ScalarPerVector"),
            divides("ScalarPerVector", "MPerThread"),
            Rule(
                "MPerThread <= 32 * ScalarPerVector",
                "a thread takes at most 32 vectors; MPerThread is {MPerThread}",
            ),
            *(divides(width, "ScalarPerVector") for width in widths.values()),
            *([constraint] if signature.weights else []),
            INDEX_BITS,
        ),
        _weighted_recipe(signature, distinct) if signature.weights else _plain_recipe(),
        widths,
        block_takes=("1", "BlockSize * MPerThread"),
        distinct=distinct,
    )


def _arguments(group: str) -> dict[str, str]:
    return {"walk": f"{group}.axes", "two_axes": f"{group}.rank <= 2 or {group}.span % ScalarPerVector == 0"}


def _plain_recipe() -> Recipe:
    """Walks in the output's order, so that stores are whole vectors."""
    step = Step("cdiv(kept.size, BlockSize * MPerThread)")
    return Recipe(steps=(step,), arguments=_arguments("stored"), rules=(INDEX_FITS,))


def _weighted_recipe(signature: Signature, distinct: Mapping[str, str]) -> Recipe:
    """Walks in the input's order, which is the one that WeightsPerVector speaks of."""
    rules = [INDEX_FITS, *weight_rules(signature, "kept", "ScalarPerVector", distinct)]
    for operand in signature.full:
        field = operand.field
        size = f"min(16, ScalarPerVector * {signature.bytes[field]})"
        rules += vector_rules(signature, operand, "kept", "ScalarPerVector", "Dense or not WeightsPerVector")
        rules.append(
            Rule(
                f"not Dense or ({field}.follows and {field}.alignment >= {size})",
                f"needs {operand.name} dense, in the first input's order, and aligned to {{{size}}} bytes",
            )
        )
    values = {
        "periodic": "Dense and not WeightsPerVector",  # each thread gathers its weights once
        # Each weight's period is a product of the fastest lengths, so the longest is a multiple of the rest.
        "period": reduce("max({}, {})".format, (f"{o.field}.kept.period" for o in signature.weights)),
        # A multiple of the period, and of two vectors so that waves share no 32-byte sector.
        "cycle": "period * (2 * ScalarPerVector // gcd(period, 2 * ScalarPerVector))",
        "gap": "cycle * cdiv(BlockSize * ScalarPerVector, cycle)",  # between a thread's vectors
        "vectors": "MPerThread // ScalarPerVector",
        "threads": "cdiv(kept.size, gap * vectors) * cdiv(min(gap, kept.size), ScalarPerVector)",
        "blocks": "cdiv(threads, BlockSize) if periodic else cdiv(kept.size, BlockSize * MPerThread)",
    }
    return Recipe(
        steps=(Step("blocks"),),
        arguments=_arguments("kept") | {"gap": "gap if periodic else 0"},
        rules=tuple(rules),
        values=values,
    )


def _scatter(lengths: Sequence[int], strides: Sequence[int]) -> float:
    """The share of a wave's lanes that each need a cache line of their own."""
    slower = takewhile(lambda axis: abs(axis[1]) > 1, zip(lengths, strides, strict=True))
    return min(1, (prod(length for length, _ in slower) - 1) / 32)


@cost_model("map")
def _walk(
    work: Work,
    *,
    ScalarPerVector: int,
    MPerThread: int,
    IndexBits: int,
    WeightsPerVector: int = 0,
    Dense: int = 0,
) -> Walk:
    terms = work.terms
    vectors = MPerThread // ScalarPerVector
    group = "kept" if work.weights else "stored"
    strided = sum(_scatter(terms[f"{group}.lengths"], terms[f"{name}.{group}.strides"]) for name in work.full)
    run = terms[f"{group}.lengths"][0]
    crossing = run % ScalarPerVector > 0 and terms[f"{group}.rank"] > 1
    is_periodic = Dense and not WeightsPerVector
    has_broken_vectors = terms[f"{group}.rank"] > 2 and terms[f"{group}.span"] % ScalarPerVector > 0
    shortest_run = min(terms[f"{name}.{group}.run"] or run for name in work.full)
    has_pieces = not work.weights and shortest_run > 1
    weight_loads = work.weights * ScalarPerVector * (1 if is_periodic else vectors)
    return Walk(
        accesses=vectors,
        width=ScalarPerVector,
        registers=32 + 8 * work.weights * is_periodic,
        trips=1 + (vectors if not (Dense or WeightsPerVector) else 0) * (work.weights + crossing),
        holds_weights=bool(is_periodic),
        traffic={
            "strided accesses": strided,
            "short pieces": has_pieces * SECTOR_BYTES / (shortest_run * work.size),
        },
        instructions={
            "weights by lane": 5 * weight_loads * (not WeightsPerVector),
            "broken vectors": has_broken_vectors * 100 * MPerThread * min(1, 256 / terms[f"{group}.span"]),
            "wide indices": 10 * vectors * len(work.full) * (IndexBits > 32),
        },
    )
