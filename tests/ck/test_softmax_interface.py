"""The calls that Composable Kernel's softmax interface test expects to be errors, or to be refused.

They are from test/softmax/test_softmax_interface.cpp there; problems.yaml has the credit.
"""

import pytest

import ckgen
from ckgen import CkgenError, Registry, TensorSpec, UnsupportedProblem
from ckgen.checks import check

COLUMNS = (
    *("MThreadClusterSize", "KThreadClusterSize", "MThreadSliceSize", "KThreadSliceSize"),
    *("InSrcVectorDim", "InSrcVectorSize", "OutDstVectorSize"),
)
ALONG_K, ALONG_M = (1, 256, 1, 8, 1, 8, 4), (8, 32, 8, 8, 0, 4, 8)
SHAPE, STRIDES = (2, 128, 1536), (196608, 1536, 1)


def only(tile):
    params = dict(zip(COLUMNS, tile, strict=True))
    return Registry.from_instances([ckgen.instance("softmax", "sweep", "f16", BlockSize=256, **params)])


def softmax(shape, dims, strides=None):
    return ckgen.problem("softmax", TensorSpec(shape, "f16", strides), dims)


@pytest.mark.parametrize("dims", [(3,), (2, 4)])
def test_wrong_dims_are_errors(dims):
    with pytest.raises(CkgenError, match="dims"):
        softmax(SHAPE, dims)


@pytest.mark.parametrize(
    ("shape", "strides"),
    [(shape, STRIDES) for shape in ((128, 1536), (), (1, 8, 128, 1536))]
    + [(SHAPE, strides) for strides in ((1536, 1), (), (1, 2, 3, 4))],
)
def test_lengths_and_strides_of_different_ranks_are_errors(shape, strides):
    with pytest.raises(CkgenError, match="strides"):
        softmax(shape, 2, strides)


@pytest.mark.parametrize(
    ("tile", "shape", "dims", "reason"),
    [
        (ALONG_K, (2, 128, 1500), 2, "divisible by 8; it is 1500"),
        (ALONG_K, (2, 128, 1537), 2, "divisible by 8; it is 1537"),
        ((8, 32, 8, 8, 0, 8, 4), SHAPE, (0, 1, 2), "fastest kept axis divisible by 8; it is 1"),
        (ALONG_M, SHAPE, 2, "stride 1 along the fastest kept axis; it has 1536"),
        (ALONG_M, (2, 128, 1537), 1, "divisible by 4; it is 1537"),
        (ALONG_M, (2, 128, 1540), 1, "divisible by 8; it is 1540"),
        ((8, 32, 1, 8, 1, 8, 8), (2, 128, 1024), 0, "stride 1 along the row; it has 131072"),
    ],
)
def test_what_the_vectors_cannot_reach_is_refused(tile, shape, dims, reason):
    with pytest.raises(UnsupportedProblem, match=reason):
        only(tile).plan(softmax(shape, dims))


@pytest.mark.parametrize(
    ("tile", "shape", "dims"),
    [
        (ALONG_K, SHAPE, -1),  # a negative axis counts from the end
        (ALONG_K, SHAPE, (2, -1)),  # the axes are a set
        (ALONG_M, (2, 8, 16), ()),  # which may be empty
        (ALONG_K, SHAPE, (1, 2)),  # an instance serves any number of axes
        (ALONG_K, (2, 127, 1536), 2),  # a store's size need only divide the length that it runs along
        (ALONG_M, (2, 127, 1536), 1),
    ],
)
def test_ckgen_accepts_more(tile, shape, dims):
    assert check(only(tile), softmax(shape, dims)) is None


def test_two_axes_are_no_error_for_an_instance_made_for_one():
    with pytest.raises(UnsupportedProblem, match="stride 1 along the row; it has 1536"):
        only(ALONG_K).plan(softmax(SHAPE, (0, 1)))
