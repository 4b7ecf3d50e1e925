"""One small call of each kind that users make, for `call_costs` to time."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import ckgen

Calls = dict[str, Callable[[], object]]
CHAIN = 20  # calls in one pass through autograd, whose engine would otherwise dominate


def forward_calls(x: torch.Tensor) -> Calls:
    """The first is PyTorch's, which the others are compared with. x is [rows, a multiple of 128]."""
    rows, length = x.shape
    w, bias, residual, out = x[0].clone(), x[0].clone(), x.clone(), x.clone()
    heads, table = x.view(rows, -1, 128), x.new_ones(rows, 64, dtype=torch.float32)
    places = torch.arange(rows, device=x.device)
    body = "y = x * rsqrt(mean(x * x) + eps) * w"
    formula = ckgen.formula("timed_norm", {"x": "all", "w": "weights"}, {"y": "x"}, body, {"eps": 1e-6})
    return {
        "PyTorch's rms_norm": lambda: F.rms_norm(x, (length,), w, 1e-6),
        "rmsnorm": lambda: ckgen.rmsnorm(x, w),
        "rmsnorm with out=": lambda: ckgen.rmsnorm(x, w, out=out),
        "rmsnorm that adds and quantises groups": lambda: ckgen.rmsnorm(
            x, w, residual=residual, quantize=("f8e4m3", {"group": 128})
        ),
        "layernorm with an epilogue and statistics": lambda: ckgen.layernorm(
            x, w, bias, epilogue=("swish", {"beta": 1.5}), save_stats=True
        ),
        "softmax with a scale and a mask": lambda: ckgen.softmax(x, scale=0.125, mask=residual),
        "reduce": lambda: ckgen.reduce("sum", x, (1,)),
        "quantize": lambda: ckgen.quantize(x),
        "gated": lambda: ckgen.gated(x),
        "rotary": lambda: ckgen.rotary(heads, table, table, places),
        "cross_entropy with its gradient": lambda: ckgen.cross_entropy(x, places, gradient=True),
        "topk_softmax": lambda: ckgen.topk_softmax(heads, 8),
        "a functor with a parameter": lambda: ckgen.elementwise("bilinear", x, residual, alpha=2.0),
        "a formula with a parameter": lambda: formula(x, w, eps=1e-5),
    }


def autograd_calls(x: torch.Tensor) -> Calls:
    """As `forward_calls`. Each makes CHAIN calls, and then takes their gradients."""
    leaf, w = x.clone().requires_grad_(), x[0].clone().requires_grad_()

    def both_ways(function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        y = leaf
        for _ in range(CHAIN):
            y = function(y)
        torch.autograd.grad(y, (leaf, w), x, allow_unused=True)

    functions: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "PyTorch's rms_norm, both ways": lambda y: F.rms_norm(y, w.shape, w, 1e-6),
        "rmsnorm, both ways": lambda y: ckgen.rmsnorm(y, w),
        "layernorm, both ways": lambda y: ckgen.layernorm(y, w, w),
        "softmax, both ways": ckgen.softmax,
        "a functor, both ways": lambda y: ckgen.elementwise("silu", y),
    }
    return {name: partial(both_ways, function) for name, function in functions.items()}
