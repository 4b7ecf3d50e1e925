"""For each normalization module, a subclass whose forward runs ckgen."""

from functools import cache
from itertools import product
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from ckgen.functions import rmsnorm
from ckgen.torch import functional


def _layer_norm(self: Any, input: Tensor) -> Tensor:
    return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


def _rms_norm(self: Any, x: Tensor) -> Tensor:
    return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


def _group_norm(self: Any, input: Tensor) -> Tensor:
    return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


def _batch_norm(self: Any, input: Tensor) -> Tensor:
    self._check_input_dim(input)
    momentum = 0.0 if self.momentum is None else self.momentum
    mean, variance = self.running_mean, self.running_var
    if self.training and not self.track_running_stats:
        mean = variance = None
    elif self.training and (count := self.num_batches_tracked) is not None:
        count.add_(1)
        if self.momentum is None:  # a plain average; reading the count would stop a graph capture
            momentum = count.double().reciprocal()
    training = self.training or (mean is None and variance is None)
    return functional.batch_norm(input, mean, variance, self.weight, self.bias, training, momentum, self.eps)


def _softmax(self: Any, input: Tensor) -> Tensor:
    return functional.softmax(input, self.dim, _stacklevel=5)


def _log_softmax(self: Any, input: Tensor) -> Tensor:
    return functional.log_softmax(input, self.dim, _stacklevel=5)


_FORWARDS = {
    nn.LayerNorm.forward: _layer_norm,
    nn.RMSNorm.forward: _rms_norm,
    nn.GroupNorm.forward: _group_norm,
    nn.BatchNorm2d.forward: _batch_norm,  # 1d and 3d share it
    nn.Softmax.forward: _softmax,
    nn.LogSoftmax.forward: _log_softmax,
}
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_RMS_NORM_NAMES = {"weight", "variance_epsilon", "pow", "mean", "rsqrt"}
_CAST_NAMES = {"torch", "to", "dtype", "float16", "bfloat16", "float32"}


def _written_out_rms_norm(forward: Any) -> Any:
    """A replacement for a forward in the style of T5LayerNorm and LlamaRMSNorm, or None if it is not one.

    Its code may name only what an RMS norm needs, so it has no other state or mode, and it must give an RMS
    norm's values for every pair of dtypes. That trial also shows its result dtypes, which vary by model.
    """
    code = getattr(forward, "__code__", None)
    if code is None or code.co_argcount != 2 or code.co_freevars:
        return None
    if set(code.co_names) - _CAST_NAMES != _RMS_NORM_NAMES:
        return None
    dtypes = {}
    ramp = torch.arange(48, dtype=torch.float64, device="cpu")
    for x_dtype, weight_dtype, shape in product(_FLOATS, _FLOATS, ((6, 8), (1, 2, 3, 8))):
        x, weight = (ramp.sin() * ramp / 8).view(shape).to(x_dtype), (ramp[:8] - 2.5).to(weight_dtype)
        expected = nn.functional.rms_norm(x.double(), (8,), weight.double(), 0.25)
        tolerance = 1e-5 if min(x.itemsize, weight.itemsize) >= 4 else 2e-2
        try:
            y = forward(SimpleNamespace(weight=weight, variance_epsilon=0.25), x)
            if y.shape != x.shape or not torch.allclose(y.double(), expected, tolerance, tolerance):
                return None
        except Exception:  # whatever it is, it is not this
            return None
        dtypes[x_dtype, weight_dtype] = y.dtype

    def replacement(self: Any, hidden_states: Tensor) -> Tensor:
        weight = self.weight
        dtype = dtypes.get((hidden_states.dtype, weight.dtype), hidden_states.dtype)
        return rmsnorm(hidden_states, weight, eps=self.variance_epsilon, out_dtype=dtype)

    return replacement


@cache
def swapped_class(original: Any) -> Any:
    """The subclass that runs ckgen, or None if `original` has a forward that ckgen does not know."""
    forward = _FORWARDS.get(original.forward) or _written_out_rms_norm(original.forward)
    if forward is None:
        return None

    def reduce(self: Any, protocol: int) -> Any:  # pickle cannot find a class made here by its name
        return _blank, (original,), self.__getstate__()

    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": __name__, "unswapped": original}
    return type(original)(f"Ckgen{original.__name__}", (original,), members)


def _blank(original: Any) -> Any:
    """Pickles name this function."""
    return object.__new__(swapped_class(original) or original)
