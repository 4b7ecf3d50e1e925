"""fp8, integers and bool: their conversions, on the CPU and on a GPU, and their way through every kernel."""

import numpy as np
import pytest
import torch

import ckgen
from ckgen.builder.cache import compile_ahead
from ckgen.builder.codegen import source
from ckgen.catalog.workload_rows import problem_of
from ckgen.checks import Case
from ckgen.checks.samples import samples
from ckgen.errors import InputError
from ckgen.selection.registry import shipped_registry
from ckgen.tensors import to_numpy
from ckgen.tensors.dtypes import DTYPES, FLOATS, dtype_name, numpy_dtype
from tests.operators.harness import CPU

NARROW = [name for name in DTYPES if name not in FLOATS]
FP8 = [name for name in NARROW if name.startswith("f8")]
CODES = np.arange(256, dtype=np.uint8)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=needs_gpu)])
def placed(request):
    return np.asarray if request.param == "cpu" else ckgen.to_device


def converted(array, dtype):
    return to_numpy(ckgen.elementwise("pass_through", array, out_dtype=dtype))


@pytest.mark.parametrize("name", FP8)
def test_fp8_on_every_code_and_every_tie(name, placed):
    kind, largest = numpy_dtype(name), DTYPES[name].largest
    values = CODES.view(kind).astype("f4")
    loaded = converted(placed(CODES.view(kind)), "f32")
    np.testing.assert_array_equal(loaded, values)
    assert np.signbit(loaded[values == 0]).tolist() == np.signbit(values[values == 0]).tolist()

    finite = np.unique(values[np.isfinite(values)])
    assert finite[-1] == largest
    ties = (finite[1:] + finite[:-1]) / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    reals = np.concatenate(
        [finite, ties, *near, np.array([-0.0, -1e-30, 1e9, -np.inf, np.inf, np.nan], "f4")]
    )
    stored = converted(placed(reals), name)
    right = reals.clip(-largest, largest).astype(kind)
    np.testing.assert_array_equal(stored[:-1].view("u1"), right[:-1].view("u1"))
    assert np.isnan(stored.astype("f4")[-1])


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("i8", [0, 2, -2, 0, 127, -128, 127, -128, 0]),
        ("u8", [0, 2, 0, 0, 255, 0, 255, 0, 0]),
        ("i32", [0, 2, -2, 0, 256, -129, 2**31 - 1, -(2**31), 0]),
        ("i64", [0, 2, -2, 0, 256, -129, 2**63 - 1, -(2**63), 0]),
        ("bool", [1, 1, 1, 0, 1, 1, 1, 1, 1]),
    ],
)
def test_a_store_to_an_integer_rounds_to_even_and_saturates(name, right, placed):
    reals = np.array([0.5, 1.5, -2.5, 0, 255.5, -128.6, 1e19, -np.inf, np.nan], "f4")
    assert converted(placed(reals), name).tolist() == right


@pytest.mark.parametrize("name", NARROW)
def test_permute_moves_bits(name, placed):
    size = DTYPES[name].bytes
    bits = np.random.default_rng(0).integers(2 if name == "bool" else 256, size=(37, 53 * size), dtype="u1")
    x = bits.view(numpy_dtype(name))
    assert to_numpy(ckgen.permute(placed(x), (1, 0))).tobytes() == x.T.tobytes()


def test_integer_functors_are_exact_and_promote_as_in_pytorch():
    big, small = np.array([2**62 + 1, -7]), np.array([2**24 + 1, 3], "i4")
    assert ckgen.elementwise("add", big, small).tolist() == [2**62 + 2**24 + 2, -4]
    assert ckgen.elementwise("multiply", small, small).tolist() == [2**31 - 1, 9]
    assert ckgen.permute(big, (0,), out_dtype="i32").tolist() == [2**31 - 1, -7]
    assert ckgen.elementwise("add", small[1:], np.array(0.5, "f4")).tolist() == [3.5]
    assert ckgen.elementwise("add", small, np.array(1)).dtype == small.dtype
    for functor, dtypes, result in [
        ("add", ("i8", "u8"), "i32"),
        ("add", ("bool", "i8"), "i8"),
        ("add", ("i64", "f16"), "f16"),
        ("add", ("f8e4m3", "bf16"), "bf16"),
        ("add", ("f8e4m3", "f8e5m2"), "f32"),
        ("exp", ("i32",), "f32"),
    ]:
        problem = ckgen.problem(functor, *(ckgen.TensorSpec((2,), dtype) for dtype in dtypes))
        assert problem.tensors["y"].dtype == result


def test_an_operator_of_reals_refuses_integer_inputs():
    with pytest.raises(InputError, match=r"the dtype of x must be f16, .*; it is i32"):
        ckgen.softmax(np.ones((2, 2), "i4"))


@pytest.mark.parametrize("name", NARROW)
def test_each_library_names_and_carries_them(name):
    kind = getattr(torch, DTYPES[name].long_name)
    assert {dtype_name(kind), dtype_name(numpy_dtype(name)), dtype_name(numpy_dtype(name).type)} == {name}
    values = [[2 if name == "e8m0" else 0, 1], [1, 1]]  # A power of two is never 0.
    tensor = torch.tensor(values).to(kind)
    array = ckgen.to_device(tensor, target=CPU)
    assert torch.from_dlpack(array).dtype == kind
    assert to_numpy(tensor).astype("f4").tolist() == array.numpy().astype("f4").tolist() == values


@pytest.mark.parametrize(
    ("target", "name", "instruction"),
    [
        ("sm_90", "f8e4m3", "cvt.rn.satfinite"),
        ("gfx942", "f8e5m2fnuz", "cvt_pk_bf8"),
        ("gfx1201", "f8e4m3", "cvt_pk_fp8"),
    ],
)
def test_a_chips_own_conversions_compile(target, name, instruction):
    instance = shipped_registry(target).select(problem_of({"op": "relu", "dtype": name, "shape": [4096]}))
    assert instruction in source(instance)
    assert not compile_ahead([instance], jobs=1)


ROWS = [
    {"op": "layernorm", "dtype": "f8e4m3"},
    {"op": "rmsnorm", "dtype": "bf16", "out_dtype": "i8"},
    {"op": "softmax", "dtype": "f8e5m2fnuz", "out_dtype": "f32"},
    {"op": "batchnorm_infer", "dtype": "f8e4m3fnuz"},
    {"op": "permute", "dtype": "u8", "order": [1, 0]},
    {"op": "add", "dtype": "f32", "out_dtype": "f8e5m2"},
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["op"])
@pytest.mark.sampled(3, start=1)
def test_every_kernel_moves_single_bytes(row, full):
    """Without --full, one tile of each kernel, and the operators take turns at them."""
    instances = shipped_registry(CPU).candidates(problem_of(row | {"shape": [8, 8]}))
    turn = 7 * ROWS.index(row) % len(instances)
    by_kernel = {instance.kernel: instance for instance in instances[turn:] + instances[:turn]}
    registry = ckgen.Registry.from_instances(instances if full else by_kernel.values(), CPU)
    assert not compile_ahead(registry.instances(), jobs=1)
    for instance in registry.instances():
        problems = samples(instance)
        assert problems, instance
        for problem in problems:
            assert (fault := Case(problem).run(registry.plan(problem, instance))) is None, (
                f"{instance} {problem}: {fault}"
            )
