"""Quantisation, alone and fused into the norms and the gate, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import ckgen
from ckgen.backends import resolve
from ckgen.backends.machine_code import disassemble
from ckgen.catalog.workload_rows import problem_of, row_of
from ckgen.selection.registry import shipped_registry
from tests.library.forms import (
    CK_TILE_SHAPES,
    CODES,
    assert_close,
    assert_codes,
    assert_quantized,
    codes,
    draw,
)

BF16 = torch.bfloat16


@pytest.mark.parametrize("code", ["i8", "f8e4m3"])
@pytest.mark.parametrize("dtype", [torch.float16, BF16])
@pytest.mark.sampled(2)
def test_ck_tiles_shapes(dtype, code, full):
    shapes = CK_TILE_SHAPES if full or (dtype, code) == (BF16, "f8e4m3") else CK_TILE_SHAPES[5::9]
    for rows, width, stride in shapes:
        x, residual = draw(2, rows, stride, dtype=dtype)[..., :width]
        gamma = draw(width, dtype=dtype, seed=1)
        results = ckgen.rmsnorm(x, gamma, residual=residual, quantize=code)
        assert torch.equal(results[1], x + residual)
        assert_quantized(results, F.rms_norm(results[1].double(), [width], gamma.double(), 1e-6), code)
        if full:
            assert_quantized(ckgen.quantize(x, code), x.double(), code)
            assert_quantized(ckgen.layernorm(x, quantize=code), F.layer_norm(x.double(), [width]), code)


@pytest.mark.parametrize("code", CODES)
def test_each_type(code):
    x = draw(3, 4, 256)
    assert_quantized(ckgen.quantize(x, CODES[code]), x.double(), code)


@pytest.mark.parametrize(("width", "group"), [(2880, 128), (256, 32), (100, 24), (77, 128), (2048, 1024)])
def test_groups_with_a_short_last_one(width, group):
    x = draw(5, width, dtype=BF16)
    assert_quantized(ckgen.quantize(x, group=group), x.double(), group=group)


def test_a_limit_below_the_largest_value():
    x = draw(8, 256)
    q, scale = ckgen.quantize(x, "f8e4m3fnuz", limit=224)
    assert_quantized((q, scale), x.double(), "f8e4m3fnuz", limit=224)
    assert q.float().abs().amax(1).tolist() == [224] * 8


@pytest.mark.parametrize("options", [{"power_of_two": True}, {"scale_dtype": "e8m0"}])
def test_mxfp8(options):
    x = draw(8, 256, dtype=BF16)
    x[0, :32] = 448  # a scale that is a power of two already must not rise
    q, scale = ckgen.quantize(x, group=32, **options)
    assert scale.dtype == (torch.float8_e8m0fnu if "scale_dtype" in options else torch.float32)
    assert_quantized((q, scale.float()), x.double(), group=32, power_of_two=True)
    assert scale.float()[0, 0] == 1


def test_a_narrow_scale_that_rounds_down_keeps_the_codes_within_the_limit():
    x = torch.tensor([[-127 * (1 + 0.99 / 256)] * 8, [0.0] * 8])
    assert ckgen.quantize(x, "i8", scale_dtype="bf16")[0][:, 0].tolist() == [-127, 0]
    q, scale = ckgen.quantize(x, scale_dtype="f16")
    assert scale[1] > 0 and not q.float()[1].any()


def test_scales_in_deepgemms_layout():
    x = draw(6, 512, dtype=BF16)
    padded = torch.zeros(4, 8)
    results = ckgen.quantize(x, group=128, out=(None, padded.T[:6]))
    assert_quantized(results, x.double(), group=128)
    assert not padded[:, 6:].any()


@pytest.mark.parametrize("shape", [None, (), (1,), (6,), (6, 1)])
def test_a_given_scale(shape):
    x = draw(6, 256)
    scale = 0.01 if shape is None else 0.01 + draw(*shape).abs() / 100
    exact = x.double() / torch.as_tensor(scale).reshape(-1, 1)
    assert_codes(ckgen.quantize(x, "i8", scale=scale), codes(exact.clamp(-127, 127), "i8"))


@pytest.mark.parametrize("group", [None, 32])
@pytest.mark.parametrize("code", ["f8e4m3", "i8"])
def test_nan_and_zeros_harm_no_neighbour(code, group):
    x = draw(4, 256)
    clean = ckgen.quantize(x, code, group=group)
    x[1, 40] = torch.nan
    x[2] = 0
    q, scale = ckgen.quantize(x, code, group=group)
    assert scale.isnan().nonzero().tolist() == [[1, 1] if group else [1]]
    assert (scale[2] == torch.finfo().tiny).all() and not q.float()[2].any()
    harmed = torch.zeros(4, 256, dtype=torch.bool)
    harmed[2] = harmed[1, slice(32, 64) if group else slice(None)] = True
    assert torch.equal(q.float()[~harmed], clean[0].float()[~harmed])


def test_the_order_of_a_norms_results():
    x, residual = draw(2, 6, 256)
    gamma, beta = draw(2, 256, seed=1)
    options = {"residual": residual, "save_stats": True, "gamma_offset": 1, "epilogue": "gelu"}
    q, total, mean, inv_std, scale = ckgen.layernorm(
        x, gamma, beta, quantize=("i8", {"group": 64}), **options
    )
    exact = F.gelu(F.layer_norm(total.double(), [256], 1 + gamma.double(), beta.double()))
    assert_quantized((q, scale), exact, "i8", group=64)
    assert_close(mean, (x + residual).mean(1))
    assert_close(inv_std, ((x + residual).var(1, correction=0) + 1e-5).rsqrt())


def test_rmsnorms_epilogue_comes_before_the_maximum():
    x = draw(6, 256) - 1
    exact = F.rms_norm(x.double(), [256], eps=1e-6).relu()
    assert_quantized(ckgen.rmsnorm(x, epilogue="relu", quantize="f8e4m3"), exact)


@pytest.mark.parametrize("options", [{}, {"group": 128}])
def test_the_gate(options):
    x = draw(5, 2 * 2880, dtype=BF16)
    gate, up = x.double().chunk(2, -1)
    assert_quantized(ckgen.gated(x, quantize=("f8e4m3", options)), F.silu(gate) * up, **options)


@pytest.mark.parametrize(
    ("row", "releases"),
    [
        ({"op": "rmsnorm"}, True),
        ({"op": "rmsnorm", "quantize": "f8e4m3"}, False),
        ({"op": "quantize", "group": 128}, False),
    ],
)
def test_a_launch_that_writes_scales_releases_no_successor_early(row, releases):
    """Other libraries' matrix products have read scales before they waited for their predecessor."""
    registry = shipped_registry("sm_90")
    chosen = registry.select(problem_of(row | {"dtype": "bf16", "shape": [64, 4096]}))
    assembly = disassemble(registry.code(chosen), resolve("sm_90")[1], chosen.symbol)
    assert "ACQBULK" in assembly  # This is the wait.
    assert ("PREEXIT" in assembly) == releases


@pytest.mark.parametrize("options", [{}, {"group": 32}, {"scale": 0.5}])
def test_a_norm_gives_its_plain_result_too(options):
    x, residual = draw(2, 6, 256)
    q, total, plain, *scale = ckgen.rmsnorm(
        x, residual=residual, quantize=("i8", options | {"with_plain": True})
    )
    assert_close(plain, F.rms_norm(total.double(), [256], eps=1e-6))
    alone = ckgen.rmsnorm(x, residual=residual, quantize=("i8", options))
    assert all(map(torch.equal, (q, total, *scale), alone))


@pytest.mark.parametrize(("dims", "axes"), [(None, (0, 1, 2)), (0, (0,)), ((1, 2), (1, 2))])
def test_a_scale_covers_any_axes(dims, axes):
    x = torch.randn(5, 6, 24)
    q, scale = ckgen.quantize(x, "i8", dims=dims)
    right = x.abs().amax(axes, keepdim=True) / 127
    torch.testing.assert_close(scale, right.squeeze(axes))
    assert (q - x / right).abs().max() <= 0.501
    problem = ckgen.problem("quantize", x, "i8", dims=dims)
    assert problem_of(row_of(problem)).space == problem.space
