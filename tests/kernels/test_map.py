"""`map` where vectors cross axes, among guard zones."""

from itertools import permutations

import pytest

import ckgen
from ckgen.catalog.workload_rows import problem_of
from tests.kernels.test_box import assert_right


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize(
    "shape", [(211, 3, 7, 7), (9, 45, 7, 7), (2, 1105, 3, 3), (5, 64, 8, 8), (1, 3, 1, 1), (1, 5, 37, 37)]
)
def test_a_thread_keeps_its_weights(shape, layout):
    instance = ckgen.instance(
        "batchnorm_infer", "map", "f16", BlockSize=64, ScalarPerVector=8, MPerThread=16, Dense=1
    )
    assert_right(instance, {"op": "batchnorm_infer", "dtype": "f16", "shape": shape, "layout": layout})


@pytest.mark.parametrize("shape", [(11, 3, 7, 7), (1, 5, 37, 37), (3, 45, 3, 3)])
def test_two_weights_a_vector_on_odd_images_and_channels(shape):
    instance = ckgen.instance("batchnorm_infer", "map", "f16", WeightsPerVector=2, Dense=1)
    assert_right(instance, {"op": "batchnorm_infer", "dtype": "f16", "shape": shape, "layout": "nchw"})


def test_dense_refuses_a_view():
    instance = ckgen.instance("batchnorm_infer", "map", "f16", Dense=1)
    problem = problem_of({"op": "batchnorm_infer", "dtype": "f16", "shape": [4, 8], "strides": [16, 1]})
    assert "needs x dense" in instance.why_not(problem)


@pytest.mark.parametrize("shape", [(5, 3, 7), (2, 19, 3), (3, 4, 21)])
def test_vectors_that_cross_two_and_three_axes(shape):
    instance = ckgen.instance("permute", "map", "f16", BlockSize=64, IndexBits=32)
    for order in permutations(range(3)):
        assert_right(instance, {"op": "permute", "dtype": "f16", "shape": shape, "order": order})
