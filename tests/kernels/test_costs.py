"""The cost models at the edges of what the rules accept."""

from contextlib import suppress
from itertools import product
from math import inf

import pytest

from ckgen.errors import InputError
from ckgen.selection.heuristic import cost
from ckgen.selection.registry import shipped_registry
from tests.operators.harness import OPS, matrix


@pytest.mark.parametrize("op", OPS)
def test_every_tile_has_a_time_for_empty_and_broadcast_problems(op):
    problems = []
    for shape, strides in product(product((0, 1, 24), repeat=2), ([], [0, 1], [1, 0], [0, 0], [-24, -1])):
        with suppress(InputError):  # some operators refuse an empty row
            problems.append(matrix(op, shape, "f16", **{"strides": strides} if strides else {}))
    problems += [problem.second_reduction for problem in problems if problem.second_reduction]
    assert len(problems) >= 20
    for problem in problems:
        for instance in shipped_registry("sm_90").candidates(problem):
            if instance.supports(problem):
                assert 0 < cost(instance, problem) < inf, f"{instance.name} on {problem}"
