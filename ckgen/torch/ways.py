"""The three ways in which ckgen runs a normalization module."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal
from weakref import WeakKeyDictionary

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ckgen.torch import functional
from ckgen.torch.fusing.guarding import Function, Guarded
from ckgen.torch.fusing.refusals import Untraceable

# A forward is PyTorch's own, or calls one of its norms, or is translated.
Way = Literal["known", "redirected", "translated"]


def _layer_norm(self: nn.LayerNorm, input: Tensor) -> Tensor:
    return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


def _rms_norm(self: nn.RMSNorm, x: Tensor) -> Tensor:
    return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


def _group_norm(self: nn.GroupNorm, input: Tensor) -> Tensor:
    return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


def _batch_norm(self: nn.modules.batchnorm._BatchNorm, input: Tensor) -> Tensor:
    self._check_input_dim(input)
    momentum = 0.0 if self.momentum is None else self.momentum
    mean, variance = self.running_mean, self.running_var
    count = self.num_batches_tracked if self.training and self.track_running_stats else None
    if self.training and not self.track_running_stats:
        mean = variance = None
    if count is not None and self.momentum is None:  # Reading the count would stop a graph capture.
        momentum = (count + 1).double().reciprocal()
    training = self.training or (mean is None and variance is None)
    y = functional.batch_norm(input, mean, variance, self.weight, self.bias, training, momentum, self.eps)
    if count is not None:
        count.add_(1)
    return y


def _softmax(self: nn.Softmax, input: Tensor) -> Tensor:
    return functional.softmax(input, self.dim, _stacklevel=5)


def _log_softmax(self: nn.LogSoftmax, input: Tensor) -> Tensor:
    return functional.log_softmax(input, self.dim, _stacklevel=5)


KNOWN: dict[Function, Function] = {
    nn.LayerNorm.forward: _layer_norm,
    nn.RMSNorm.forward: _rms_norm,
    nn.GroupNorm.forward: _group_norm,
    nn.BatchNorm2d.forward: _batch_norm,  # 1d and 3d share it
    nn.Softmax.forward: _softmax,
    nn.LogSoftmax.forward: _log_softmax,
}
_NORMS = {
    getattr(nn.functional, name): getattr(functional, name)
    for name in ("layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm")
}


class Redirect(TorchFunctionMode):
    """Hands each call of one of torch.nn.functional's norms to `choose`, with both forms of that norm."""

    def __init__(self, choose: Callable[[Function, Function, Any, Any], Any]) -> None:
        super().__init__()
        self.choose = choose

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function in _NORMS:
            return self.choose(_NORMS[function], function, args, kwargs or {})
        return function(*args, **kwargs or {})


@cache
def translated(forward: Function) -> Function:
    """All modules of a class share the graphs. A call that Dynamo cannot trace is not tried again."""
    guarded = Guarded(forward)
    refusals: WeakKeyDictionary[nn.Module, dict[object, str]] = WeakKeyDictionary()

    def kind_of(module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
        return module.training, *kwargs, *((type(each), getattr(each, "ndim", 0)) for each in args)

    def run(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if refusals and (refusal := refusals.get(module, {}).get(kind_of(module, args, kwargs))):
            raise Untraceable(refusal)
        try:
            return guarded.run((module, *args), kwargs)
        except Untraceable as error:
            refusals.setdefault(module, {})[kind_of(module, args, kwargs)] = str(error)
            raise

    return run
