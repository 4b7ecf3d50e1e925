"""What hiprtc makes of C++ must compute in the simulator what the host's compiler, or NumPy, makes of it."""

import itertools

import numpy as np
import pytest

from ckgen.backends import resolve
from ckgen.simulator import Simulator
from ckgen.tensors.dtypes import DTYPES, numpy_dtype
from tests.backends.test_preludes import FUNCTIONS
from tests.simulator.harness import TARGETS, compiled, launch

CPU = "cpu-wave64"

# Each is a function of p and q, which have the type that is named, and each is exact.
WHOLE = [
    *(
        "p + q",
        "p - q",
        "p * q",
        "p & ~q",
        "p | ~q",
        "~(p ^ q)",
        "p << (q & 7)",
        "p >> (q & 7)",
        "p >> 3 & 15",
    ),
    *("p < q", "p >= q", "p == q", "p != q", "p < q ? p : q", "p > q ? p : q", "p > q ? p - q : 0"),
    *("p / T(q >> 1 & ~1 | 2)", "p % T(q >> 1 & ~1 | 2)", "p / 7", "p * 5 + 300", "p < -300 ? 9 : p > 77"),
    *("bit_cast<u32>(float(p))", "bit_cast<u64>(double(p))", "mul_high(u64(p), u64(q))"),
    *("__builtin_popcountll(p)", "__builtin_clzll(p | 1)", "__builtin_ctzll(p | 64)", "__builtin_bswap32(p)"),
]
REAL = [
    *(
        "p + q",
        "p - q",
        "p * q",
        "p / q",
        "-math::abs(p) * 4",
        "float(p)",
        "T(p < q)",
        "T(!(p >= q))",
        "T(p != q)",
    ),
    *("T(p == q)", "T(__builtin_isinf(p))", "T(__builtin_isnormal(p))", "T(__builtin_islessgreater(p, q))"),
    *("math::floor(p)", "math::ceil(p)", "math::rint(p)", "__builtin_sqrt(p)", "__builtin_fma(p, q, 0.5)"),
    *("math::abs(p) < 2e9f ? i32(p) : 0", "math::abs(p) < 9e18f ? i64(p) : 0"),
    *(
        "sizeof(T) == 4 ? half_to_float(pack_halves(p, q) >> 16) : 0",
        "bit_cast<float>(pack_bfloats(q, p) & 0xffff0000)",
    ),
]
INTEGER_TYPES = {"u8": "u1", "short": "i2", "u32": "u4", "int": "i4", "u64": "u8", "i64": "i8"}
REAL_TYPES = {"float": "f4", "double": "f8"}


def body(kind, expressions, index, result):
    lines = (f"results[{place}] = {expression};" for place, expression in enumerate(expressions))
    return f"""
        using T = {kind};
        const T p = ((const T*)a.x)[2 * {index}], q = ((const T*)a.x)[2 * {index} + 1];
        {result}* results = ({result}*)a.y + {len(expressions)} * {index};
        {" ".join(lines)}
    """


@np.errstate(all="ignore")
def pairs(dtype):
    """Every pair of some awkward values, and then random bits, 4,096 pairs in all."""
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, limits.smallest_subnormal, limits.tiny, 2**-24, 0.5, 1, 2.5, 65520, limits.max, np.inf]
        awkward = np.array([*sizes, *(-size for size in sizes), np.nan], dtype)
    else:
        awkward = np.array([0, 1, 2, 77, -1, -2, -301]).astype(dtype)
        awkward = np.append(awkward, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))
    random = np.random.default_rng(0)
    values = np.frombuffer(random.bytes(8192 * dtype.itemsize), dtype).reshape(-1, 2).copy()
    values[-1024:] = random.normal(0, 50, (1024, 2)).astype(dtype)
    values[: len(awkward) ** 2] = list(itertools.product(awkward, repeat=2))
    return values


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("unit", ["vector", "scalar"])
def test_exact_arithmetic_is_the_hosts(target, unit):
    """A value that is the same in a whole block is computed by the scalar unit, where that can."""
    index, block = ("thread", 64) if unit == "vector" else ("blockIdx.x", 1)
    bodies = {f"of_{kind}": body(kind, WHOLE, index, "u64") for kind in INTEGER_TYPES}
    bodies |= {f"of_{kind}": body(kind, REAL, index, "double") for kind in REAL_TYPES}
    for kind, dtype in (INTEGER_TYPES | REAL_TYPES).items():
        x = pairs(np.dtype(dtype))
        expressions, result = (REAL, "f8") if kind in REAL_TYPES else (WHOLE, "u8")
        ours, hosts = (np.zeros((len(x), len(expressions)), result) for _ in range(2))
        grid = len(x) // block, 1, 1
        launch(Simulator(target), compiled(target, **bodies), f"of_{kind}", x, ours, grid, block)
        launch(resolve(CPU)[0], compiled(CPU, **bodies), f"of_{kind}", x, hosts, grid, block)
        for place, expression in enumerate(expressions):
            np.testing.assert_array_equal(ours[:, place], hosts[:, place], f"{kind}: {expression}")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", REAL_TYPES)
@np.errstate(all="ignore")
def test_the_device_librarys_functions(target, kind):
    """Large arguments take the long way to reduce an angle."""
    dtype = np.dtype(REAL_TYPES[kind])
    random = np.random.default_rng(0)
    sizes = np.concatenate([random.random(384) * 4, 10 ** random.uniform(-30, 30, 125), [0, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    calls = [*(f"math::{name}(p)" for name in FUNCTIONS), "math::pow(p, q)"]
    code = compiled(target, functions=body(kind, calls, "thread", kind))
    exponents = np.resize(np.array([0.75, 3], dtype), x.shape)
    y = np.zeros((len(x), len(calls)), dtype)
    launch(Simulator(target), code, "functions", np.stack([x, exponents], 1), y, (len(x) // 64, 1, 1))
    wide = x.astype("f8")
    expected = [*(function(wide) for function in FUNCTIONS.values()), np.float_power(wide, exponents)]
    limits = np.finfo(dtype)
    for call, ours, right in zip(calls, y.T, expected, strict=True):
        # In f32, exp is 2 to the power of a rounded product, whose error grows with the argument.
        growth = np.clip(abs(np.nan_to_num(x)), 1, 88) if call == "math::exp(p)" and kind == "float" else 1
        is_close = np.isclose(ours, right.astype(dtype), 4 * limits.eps * growth, limits.tiny, equal_nan=True)
        assert is_close.all(), f"{call} of {x[~is_close]} is {ours[~is_close]}"


@pytest.mark.parametrize(("target", "suffix"), [("gfx942", "fnuz"), ("gfx1201", "")])
@pytest.mark.parametrize(("name", "dtype"), [("fp8", "f8e4m3"), ("bf8", "f8e5m2")])
@np.errstate(all="ignore")
def test_fp8_conversions_are_ml_dtypes(target, suffix, name, dtype):
    kind = numpy_dtype(dtype + suffix)
    convert = f"__builtin_amdgcn_cvt_pk_{name}_f32"
    encode = f"""
        const float* x = (const float*)a.x + 4 * thread;
        a.y[thread] = {convert}(x[2], x[3], {convert}(x[0], x[1], 0, false), true);
    """
    singles = (f"y[{byte}] = __builtin_amdgcn_cvt_f32_{name}(word, {byte});" for byte in range(4))
    doubles = (
        f"y[{4 + byte}] = __builtin_amdgcn_cvt_pk_f32_{name}(word, {byte // 2})[{byte % 2}];"
        for byte in range(4)
    )
    decode = " ".join(
        ["const u32 word = a.x[thread]; float* y = (float*)a.y + 8 * thread;", *singles, *doubles]
    )
    code = compiled(target, encode=encode, decode=decode)

    codes = np.arange(256, dtype="u1").view(kind)
    values = launch(Simulator(target), code, "decode", codes, np.zeros((64, 2, 4), "f4"))
    np.testing.assert_array_equal(values[:, 0].ravel(), codes.astype("f4"))
    np.testing.assert_array_equal(values[:, 1].ravel(), codes.astype("f4"))

    halves = np.arange(2**16, dtype="u2").view("f2").astype("f4")  # They include every tie.
    x = np.concatenate([halves, np.nextafter(halves, np.float32(0)), np.nextafter(halves, 2 * halves)])
    y = launch(Simulator(target), code, "encode", x, np.zeros(x.size, kind), (x.size // 256, 1, 1))
    np.testing.assert_array_equal(y.astype("f4"), x.astype(kind).astype("f4"))
    np.testing.assert_array_equal(y.view("u1")[x == 0], x[x == 0].astype(kind).view("u1"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["bf16", "f8e4m3", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz"])
@np.errstate(all="ignore")
def test_packing_rounds_as_ml_dtypes_does(target, dtype):
    """On every tie and its neighbours, and on NaNs of every payload, each beside numbers. fp8 saturates."""
    kind = numpy_dtype(dtype)
    ties = np.arange(2**17, dtype="u4") << 15
    x = np.random.default_rng(0).permutation(np.concatenate([ties - 1, ties, ties + 1])).view("f4")
    largest = np.inf if dtype == "bf16" else DTYPES[dtype].largest
    right = x.clip(-largest, largest).astype(kind)
    store = "store<{0}>(({1}*)a.y + {0} * thread, pack<{1}, {0}>((const float*)a.x + {0} * thread));"
    code = compiled(target, **{f"by_{width}": store.format(width, dtype) for width in (1, 2, 8)})
    for width in (1, 2, 8):
        grid = x.size // width // 64, 1, 1
        ours = launch(Simulator(target), code, f"by_{width}", x, np.zeros_like(right), grid)
        assert np.isnan(ours.astype("f4"))[np.isnan(x)].all()
        assert ours[~np.isnan(x)].tobytes() == right[~np.isnan(x)].tobytes()


@pytest.mark.parametrize("target", TARGETS)
def test_exchanges_calls_and_scratch(target):
    head = "__device__ __attribute__((noinline)) u32 twice(u32 value) { return 2 * value; }"
    steps = [1 << shift for shift in range(resolve(target)[1].wave_size.bit_length() - 1)]
    sums = " ".join(f"sum += exchange<{step}>(sum); *y++ = sum;" for step in steps)
    code = compiled(
        target,
        head,
        sums=f"u32 sum = a.x[thread]; u32* y = a.y + {len(steps)} * thread; {sums}",
        calls="a.y[thread] = twice(a.x[thread]);",
        scratch="""
            volatile u32 own[64];
            for (u32 place = 0; place < 64; ++place) own[place] = a.x[place] + thread;
            a.y[thread] = own[a.x[thread] % 64];
        """,
    )
    x = np.random.default_rng(0).integers(2**32, size=768, dtype="u4")

    def run(name, *shape):
        return launch(Simulator(target), code, name, x, np.zeros((x.size, *shape), "u4"), (2, 3, 1), 128)

    for step, ours in zip(steps, run("sums", len(steps)).T, strict=True):
        np.testing.assert_array_equal(ours, x.reshape(-1, 2 * step).sum(1, dtype="u4").repeat(2 * step))
    np.testing.assert_array_equal(run("calls"), 2 * x)
    np.testing.assert_array_equal(run("scratch"), x[x % 64] + np.arange(x.size, dtype="u4"))
