"""The operators of `torch.ops.ckgen` that ckgen 0.1 had, for programs that were exported with them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ckgen import functions
from ckgen.tensors.aliases import Results
from ckgen.torch.functional import image_layout, last
from ckgen.torch.registration import LIBRARY

Weight: TypeAlias = Tensor | None
_NORM = "Tensor x, Tensor? weight, Tensor? bias"
_SAVED = "Tensor dy, Tensor x, Tensor? weight, Tensor mean"
_WIDE = partial(torch.promote_types, type2=torch.float32)


def _define(schema: str, function: Callable[..., Any]) -> None:
    LIBRARY.impl(LIBRARY.define(schema), function, "CompositeImplicitAutograd")


def _laid_out(results: Results, like: Tensor | None = None) -> tuple[Tensor, ...]:
    """The first result is row-major, or in the layout of an image."""
    first, *others = results if isinstance(results, tuple) else (results,)
    return first.contiguous(
        memory_format=torch.contiguous_format if like is None else image_layout(like)
    ), *others


def _layer_norm(
    x: Tensor, weight: Weight, bias: Weight, axes: int, eps: float, dtype: torch.dtype
) -> tuple[Tensor, ...]:
    return _laid_out(
        functions.layernorm(x, weight, bias, dims=last(axes), eps=eps, save_stats=True, out_dtype=dtype)
    )


def _rms_norm(x: Tensor, weight: Weight, axes: int, eps: float, dtype: torch.dtype) -> tuple[Tensor, ...]:
    return _laid_out(functions.rmsnorm(x, weight, dims=last(axes), eps=eps, save_stats=True, out_dtype=dtype))


def _group_norm(
    x: Tensor, weight: Weight, bias: Weight, groups: int, eps: float, dtype: torch.dtype
) -> tuple[Tensor, ...]:
    return _laid_out(
        functions.groupnorm(x, groups, weight, bias, eps=eps, save_stats=True, out_dtype=dtype), x
    )


def _batch_norm_train(x: Tensor, weight: Weight, bias: Weight, eps: float) -> tuple[Tensor, ...]:
    variance = x.new_zeros(x.shape[1], dtype=_WIDE(x.dtype))
    options: dict[str, Any] = {"eps": eps, "running_variance": variance, "momentum": 1.0, "save_stats": True}
    return *_laid_out(functions.batchnorm_train(x, weight, bias, **options), x), variance


def _batch_norm_eval(
    x: Tensor, weight: Weight, bias: Weight, eps: float, mean: Tensor, variance: Tensor
) -> Tensor:
    return _laid_out(functions.batchnorm_infer(x, mean, variance, weight, bias, eps=eps), x)[0]


def _row_backward(
    function: Callable[..., Any], dy: Tensor, x: Tensor, weight: Weight, *rest: Any
) -> tuple[Tensor, ...]:
    *statistics, axes, full = rest
    return _laid_out(
        function(dy, x, *statistics, weight, dims=last(axes), weight_gradients=full, out_dtype=x.dtype)
    )


def _group_backward(
    dy: Tensor, x: Tensor, weight: Weight, mean: Tensor, inv_std: Tensor, groups: int, full: bool
) -> tuple[Tensor, ...]:
    options: dict[str, Any] = {"weight_gradients": full, "out_dtype": x.dtype}
    return _laid_out(functions.groupnorm_backward(dy, x, groups, mean, inv_std, weight, **options), x)


def _train_backward(
    dy: Tensor, x: Tensor, weight: Weight, mean: Tensor, inv_std: Tensor, eps: float, full: bool
) -> tuple[Tensor, ...]:
    found = functions.batchnorm_backward(dy, x, mean, inv_std, weight, out_dtype=x.dtype)
    return _laid_out(found if full else found[0], x)


def _eval_backward(
    dy: Tensor, x: Tensor, weight: Weight, mean: Tensor, variance: Tensor, eps: float, full: bool
) -> tuple[Tensor, ...]:
    inv_std = (variance.to(_WIDE(variance.dtype)) + eps).rsqrt()
    sums = _train_backward(dy, x, weight, mean, inv_std, eps, True)[1:] if full else ()
    dx = functions.batchnorm_infer(dy, torch.zeros_like(mean), variance, weight, eps=eps, out_dtype=x.dtype)
    return _laid_out((dx, *sums), x)


def _softmax(function: Callable[..., Any], *arguments: Any) -> Tensor:
    return function(*arguments[:-1], out_dtype=arguments[-1]).contiguous()


_define(
    f"layer_norm({_NORM}, int axes, float eps, ScalarType dtype) -> (Tensor, Tensor, Tensor)", _layer_norm
)
_define(
    "rms_norm(Tensor x, Tensor? weight, int axes, float eps, ScalarType dtype) -> (Tensor, Tensor)", _rms_norm
)
_define(
    f"group_norm({_NORM}, int groups, float eps, ScalarType dtype) -> (Tensor, Tensor, Tensor)", _group_norm
)
_define(f"batch_norm_train({_NORM}, float eps) -> (Tensor, Tensor, Tensor, Tensor)", _batch_norm_train)
_define(f"batch_norm_eval({_NORM}, float eps, Tensor mean, Tensor variance) -> Tensor", _batch_norm_eval)
for _head, _function in {
    f"layer_norm_backward({_SAVED}, Tensor inv_std, int axes": partial(
        _row_backward, functions.layernorm_backward
    ),
    "rms_norm_backward(Tensor dy, Tensor x, Tensor? weight, Tensor inv_std, int axes": partial(
        _row_backward, functions.rmsnorm_backward
    ),
    f"group_norm_backward({_SAVED}, Tensor inv_std, int groups": _group_backward,
    f"batch_norm_train_backward({_SAVED}, Tensor inv_std, float eps": _train_backward,
    f"batch_norm_eval_backward({_SAVED}, Tensor variance, float eps": _eval_backward,
}.items():
    _define(f"{_head}, bool weight_gradients) -> Tensor[]", _function)  # type: ignore[arg-type]
for _name in "softmax", "log_softmax":
    for _op, _tensors in (_name, "Tensor x"), (f"{_name}_backward", "Tensor dy, Tensor y"):
        _define(
            f"{_op}({_tensors}, int dim, ScalarType dtype) -> Tensor",
            partial(_softmax, getattr(functions, _op)),
        )
