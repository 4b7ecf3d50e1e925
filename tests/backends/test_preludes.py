"""Each prelude gives the same functions: run them on the CPU, and compile them for the GPUs."""

import dataclasses
import re
import struct
from functools import cache
from pathlib import Path

import jinja2
import ml_dtypes
import numpy as np
import pytest
import scipy.special

from ckgen.backends import comgr, machine_code, resolve
from ckgen.backends.protocol import Launch
from ckgen.errors import CkgenError
from ckgen.paths import TEMPLATES

FUNCTIONS = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp": np.reciprocal,
    "erf": scipy.special.erf,
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "expm1", "log", "log1p", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
CPUS = ["cpu-wave32", "cpu-wave64"]


@cache
def compiled(name, unlisted=False):
    backend, target = resolve(name)
    if unlisted:
        target = dataclasses.replace(target, name="unlisted", cluster_size=1)
    loader = jinja2.FileSystemLoader([TEMPLATES, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined)
    templates = [environment.get_template(path) for path in (target.prelude, "prelude_kernels.hip")]
    return backend.compile("\n".join(t.render(target=target, functions=FUNCTIONS) for t in templates), target)


def run(code, symbol, source, result, grid, block, count=1, shared=0, cluster=1):
    arguments = bytearray(struct.pack("3QI4x", source.ctypes.data, result.ctypes.data, 0, count))
    resolve("cpu-wave64")[0].load(Launch(code, symbol, grid, block, shared, arguments, cluster), 0)(0)
    return result


def words(count):
    return np.random.default_rng(0).integers(2**32, size=count, dtype=np.uint32)


@pytest.fixture(params=["forward", "reverse"])
def either_order(request, monkeypatch):
    monkeypatch.setenv("CKGEN_FIBER_ORDER", request.param)


@pytest.mark.parametrize("unlisted", [False, True], ids=["dpp", "plain"])
@pytest.mark.parametrize("wave", [32, 64])
def test_exchange_sums_groups_of_every_size(wave, unlisted, either_order):
    code = compiled(f"cpu-wave{wave}", unlisted)
    for lanes in (1 << step for step in range(wave.bit_length())):
        block = 2 * wave + lanes  # the last wave is partial
        x = words(12 * block)
        sums = run(code, "sums", x, np.zeros_like(x), (2, 3, 2), block, lanes)
        np.testing.assert_array_equal(sums, x.reshape(-1, lanes).sum(1, dtype=np.uint32).repeat(lanes))


@pytest.mark.parametrize("unlisted", [False, True], ids=["dpp", "plain"])
def test_exchange_with_an_absent_lane_faults(unlisted):
    with pytest.raises(CkgenError, match="takes no part"):
        run(compiled("cpu-wave64", unlisted), "sums", words(48), words(48), (1, 1, 1), 48, 64)


@pytest.mark.parametrize("symbol", ["copy", "stream"])
def test_words_are_copied_if_aligned(symbol):
    x = words(8 * 100)
    code = compiled("cpu-wave64")
    np.testing.assert_array_equal(run(code, symbol, x, np.zeros_like(x), (2, 1, 1), 50), x)
    for source, result in ((x[2:], x), (x, x[2:])):
        with pytest.raises(CkgenError, match="misaligned access of 16 bytes"):
            run(code, symbol, source, result, (1, 1, 1), 1)


@pytest.mark.parametrize(("cluster", "unlisted"), [(1, True), (1, False), (3, False), (16, False)])
@pytest.mark.parametrize("name", CPUS)
def test_staged_data_crosses_a_cluster(name, cluster, unlisted, either_order):
    x = words(2 * cluster * 100 * 8).reshape(2, cluster, 100, 8)
    code = compiled(name, unlisted)
    y = run(code, "rotate", x, np.zeros_like(x), (2 * cluster, 1, 1), 100, cluster, 3200, cluster)
    np.testing.assert_array_equal(y, np.roll(x, -1, 1)[:, :, ::-1])


@pytest.mark.parametrize("name", CPUS)
def test_a_barrier_ignores_threads_that_left(name, either_order):
    x = words(3 * 256).reshape(3, 256)
    y = run(compiled(name), "reverse", x, np.zeros_like(x), (3, 1, 1), 256, 150)
    np.testing.assert_array_equal(y[:, :150], x[:, 149::-1])


@np.errstate(all="ignore")
def test_conversions_and_high_products():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = [(halves[1:] + halves[:-1]) / 2, (np.arange(2**16, dtype=np.uint32) << 16 | 0x8000).view("f4")]
    near = [np.nextafter(tie, np.float32(side)) for tie in ties for side in (0, np.inf)]
    x = np.concatenate([halves, *ties, *near, np.float32([65520, 65519.996, 0]), words(2**16).view("f4")])
    layout = [("half", "f2", 2), ("bfloat", "u2", 2), ("float", "f4"), ("high32", "u4"), ("high64", "u8")]
    y = run(compiled("cpu-wave64"), "convert", x, np.zeros(x.size // 2, layout), (x.size // 512, 1, 1), 256)
    for actual, expected in (
        (y["half"].ravel(), x.astype(np.float16)),
        (y["bfloat"].ravel().view(ml_dtypes.bfloat16), x.astype(ml_dtypes.bfloat16)),
        (y["float"][: 2**16], halves),
    ):
        np.testing.assert_array_equal(actual.astype("f4"), expected.astype("f4"))
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()
    numbers = x.view(np.uint64)[-100:].tolist()
    assert y["high32"][-100:].tolist() == [(n % 2**32) * (n >> 32) >> 32 for n in numbers]
    assert y["high64"][-100:].tolist() == [n * (2**64 - 1 - n) >> 64 for n in numbers]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@np.errstate(all="ignore")
def test_math(dtype):
    x = np.array([-np.inf, -2.5, -0.75, 0, 1e-5, 0.25, 1, 3.5, np.inf, np.nan], dtype)
    wide = x.astype(np.float64)
    binary = [function(wide, np.full_like(wide, 0.5)) for function in (np.fmin, np.fmax, np.float_power)]
    expected = np.stack([*binary, *(function(wide) for function in FUNCTIONS.values())], 1)
    y = np.zeros(expected.shape, dtype)
    run(compiled("cpu-wave64"), f"math_{dtype}", x, y, (1, 1, 1), x.size, y.shape[1])
    np.testing.assert_allclose(y, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("name", "instructions"),
    [
        ("gfx90a", {"_dpp", "ds_swizzle", "ds_bpermute"}),
        ("gfx942", {"_dpp", "ds_swizzle", "ds_bpermute"}),
        ("gfx1100", {"_dpp", "ds_swizzle"}),
        ("gfx1201", {"_dpp", "ds_swizzle"}),
        ("gfx906", {"ds_bpermute"}),
        ("gfx1030", {"ds_bpermute"}),
    ],
)
def test_amd_code_has_the_intended_instructions(name, instructions):
    copy, stream, rotate, sums = (
        comgr.disassemble(machine_code.kernel_code(compiled(name), symbol), name)
        for symbol in ("copy", "stream", "rotate", "sums")
    )
    assert set(re.findall("_dpp|ds_swizzle|ds_bpermute|v_permlanex16", sums)) == instructions
    assert not re.search("flat_|scratch_|buffer_(load|store)", copy + stream + rotate)
    for listing, hinted in ((copy, False), (stream, True)):
        wide = re.findall(r"global_(load|store)_(?:dwordx4|b128)(.*)", listing)
        assert [kind for kind, _ in wide] == ["load", "store"]
        assert all(bool(re.search(r" nt| slc|_NT", operands)) == hinted for _, operands in wide)


@pytest.mark.parametrize("name", ["sm_75", "sm_80", "sm_90"])
def test_nvidia_prelude_compiles(name):
    for symbol in ("sums", "copy", "stream", "rotate", "reverse", "convert", "math_float32", "math_float64"):
        assert machine_code.kernel_code(compiled(name), symbol)
