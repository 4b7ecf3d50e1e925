"""The sort of choices by expert, against a loop over the experts."""

import numpy as np
import pytest

import ckgen
from ckgen.errors import InputError
from ckgen.selection.registry import shipped_registry
from tests.operators.harness import CPU, assert_tiles_pass


@pytest.mark.parametrize(
    ("tokens", "experts", "k"), [(0, 4, 2), (1, 1, 1), (23, 1, 1), (175, 64, 8), (64, 455, 8), (333, 99, 13)]
)
@pytest.mark.parametrize("packed", [False, True])
def test_results(tokens, experts, k, packed):
    random = np.random.default_rng(0)
    ids, weights = random.integers(-1, experts + 1, (tokens, k)), random.random((tokens, k), "f4")
    ids[-1:, -1] = 2**32
    entries, owners, total, rows, ordered = ckgen.moe_sort(ids, experts, 32, weights=weights, packed=packed)

    padding = tokens + (k << 24) if packed else tokens * k
    right, right_owners = [], []
    for expert in range(experts):
        own = [t + (j << 24) if packed else t * k + j for t, j in np.argwhere(ids == expert)]
        right += own + [padding] * (-len(own) % 32)
        right_owners += [expert] * -(-len(own) // 32)
    assert len(entries) == tokens * k + experts * 32 - (k if packed else experts)
    assert total.tolist() == [len(right)]
    assert entries.tolist() == right + [padding] * (len(entries) - len(right))
    assert owners.tolist() == right_owners + [-1] * (-(-len(entries) // 32) - len(right_owners))
    token, choice = np.nonzero(rows >= 0)
    assert ((rows >= 0) == ((ids >= 0) & (ids < experts))).all()
    assert (entries[rows[rows >= 0]] == (token + (choice << 24) if packed else token * k + choice)).all()
    assert (ordered[rows[rows >= 0]] == weights[rows >= 0]).all() and not ordered[entries == padding].any()


def test_every_tile_passes_its_checks():
    ids = ckgen.TensorSpec((8192, 8), "i32")
    problem = ckgen.problem(
        "moe_sort", ids, 256, 64, weights=ckgen.TensorSpec(ids.shape, "bf16"), packed=True
    )
    assert shipped_registry(CPU).select(problem).params["BlockSize"] == 512
    assert_tiles_pass(problem, 6)


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((4,), (2, 2), r"must be \[tokens, choices\]"),
        ((4, 2), (0, 2), "at least 1"),
        ((4, 2), (2, 2.0), "block must be an integer"),
        ((4, 128), (2, 2), "128 choices"),
        ((4, 2), (2**16, 2**16), "under 2\\^31"),
    ],
)
def test_mistakes(shape, arguments, message):
    with pytest.raises(InputError, match=message):
        ckgen.moe_sort(np.zeros(shape, "i4"), *arguments, packed=True)
