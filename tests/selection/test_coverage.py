import pytest

from ckgen import instance
from ckgen.kernels.suitability import is_generic


@pytest.mark.parametrize(
    "op, kernel, params, generic",
    [
        ("softmax", "sweep", {}, True),
        ("add", "map", {}, True),
        ("softmax", "sweep", {"VectorSize": 2}, False),
        ("softmax", "sweep", {"IndexBits": 32}, False),
        ("softmax", "row", {"VectorSize": 1, "Contiguous": 0, "MaxSplits": 4096}, False),
        ("batchnorm_infer", "map", {"WeightsPerVector": 2}, False),
    ],
)
def test_a_generic_instance_takes_any_problem(op, kernel, params, generic):
    assert is_generic(instance(op, kernel, "f32", **params)) == generic
