"""Calls that are made once on ckgen.torch and once on torch.nn.functional, on the CPU and on a GPU."""

import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import ckgen.torch  # which registers torch.ops.ckgen

HAS_TORCHSCRIPT = hasattr(torch.jit, "script")  # PyTorch 2.16 has neither script nor trace
TOLERANCE = {torch.float16: 1e-3, torch.bfloat16: 8e-3, torch.float32: 1e-5, torch.float64: 1e-12}


def running(weight):
    ramp = torch.arange(len(weight), device=weight.device).to(weight.dtype)
    return ramp / 8 - 0.5, ramp / 4 + 0.5


# x is [N, C, H, W] with C == W, so that one weight serves every case.
CALLS = {
    "layer_norm": lambda f, x, w, b: f.layer_norm(x, x.shape[-1:], w, b),
    "rms_norm": lambda f, x, w, b: f.rms_norm(x, x.shape[-1:], w, 1e-3),
    "group_norm": lambda f, x, w, b: f.group_norm(x, 2, w, b),
    "batch_norm_train": lambda f, x, w, b: f.batch_norm(x, *running(w), w, b, training=True),
    "batch_norm_eval": lambda f, x, w, b: f.batch_norm(x, *running(w), w, b),
    "softmax": lambda f, x, w, b: f.softmax(x, -1),
    "log_softmax": lambda f, x, w, b: f.log_softmax(x, -1),
}


def inputs(dtype=torch.float32, weight_dtype=None, shape=(3, 8, 5, 8), device="cpu", channels_last=False):
    torch.manual_seed(0)
    x = torch.randn(shape, device=device).to(dtype)
    if channels_last:
        x = x.contiguous(memory_format=torch.channels_last)
    weight, bias = (torch.randn(shape[1], device=device).to(weight_dtype or dtype) for _ in range(2))
    return [tensor.requires_grad_() for tensor in (x, weight, bias)]


def with_gradients(y, tensors):
    """y and the gradients that it has, for a dy that every dtype holds exactly."""
    dy = (torch.arange(y.numel(), device=y.device) * 7 % 11 - 5).view(y.shape).to(y.dtype) / 8
    found = torch.autograd.grad(y, tensors, dy, allow_unused=True)
    return [y, *(gradient for gradient in found if gradient is not None)]


def assert_matches_pytorch(call, tensors, run=None):
    """Compares with PyTorch in f64. Sums are held to the tolerance at the scale of the largest."""
    before = ckgen.launch_count()
    actual = with_gradients(run(*tensors) if run else call(ckgen.torch, *tensors), tensors)
    assert ckgen.launch_count() >= before + 2
    wide = [tensor.detach().double().requires_grad_() for tensor in tensors]
    expected = with_gradients(call(F, *wide), wide)
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        tolerance = TOLERANCE[got.dtype]
        scale = max(1.0, wanted.abs().max().item()) if index else 1.0
        assert_close(got.double(), wanted, rtol=tolerance, atol=tolerance * scale)
    return actual[0]


class _Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.ckgen.call.default:
            self.seen.append(args)
        return operator(*args, **kwargs or {})


def check_operators(name, x, weight, bias):
    """Runs opcheck on each call of ckgen's operator that a function and its gradient make."""
    with _Calls() as calls:
        y = CALLS[name](ckgen.torch, x, weight, bias)
        y.backward(torch.randn_like(y))
    assert len(calls.seen) >= 2
    for tensors, *rest in calls.seen:
        leaves = [tensor.detach().requires_grad_(tensor.shape == x.shape) for tensor in tensors]
        torch.library.opcheck(torch.ops.ckgen.call.default, (leaves, *rest))


def every_module():
    """Takes [N, 8, H, 8]."""
    nn = torch.nn
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.BatchNorm2d(8, momentum=None)),
        *(nn.LayerNorm(8), nn.RMSNorm(8), nn.Softmax(-1), nn.LogSoftmax(-1)),
    )
    for parameter in model.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return model


def assert_same_step(model, original, x, run=None):
    """Compares results, gradients and buffers after one forward and backward pass."""
    x.requires_grad_()
    before = ckgen.launch_count()
    actual = with_gradients((run or model)(x), [x, *model.parameters()])
    assert ckgen.launch_count() > before
    assert_close(actual, with_gradients(original(x), [x, *original.parameters()]), rtol=1e-4, atol=1e-4)
    assert_close(model.state_dict(), original.state_dict())
