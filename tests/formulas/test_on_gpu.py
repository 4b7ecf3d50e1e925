import pytest
import torch

import ckgen
from ckgen.checks import Case
from tests.formulas.examples import EXAMPLES, define, problem_for
from tests.operators.harness import plans

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SHAPES = [(64, 4096), (37, 1001), (2, 100_000), (300, 7)]


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_kernel_runs_a_formula(name):
    define(name)
    registry = ckgen.Registry.from_yaml()
    for case in (Case(problem_for(name, shape)) for shape in SHAPES):
        for plan in plans(case.problem, registry=registry):
            assert (fault := case.run(plan)) is None, f"{plan}: {fault}"
