"""Takes a call that PyTorch must see from `dispatch`, and gives its results as the function would."""

import sys
from typing import Any

import torch
from torch import Tensor
from torch._C import _any_requires_grad
from torch.autograd import forward_ad

from ckgen.errors import InputError
from ckgen.operators.operator import Operator
from ckgen.problems.problem import given_outputs, option_roles
from ckgen.tensors import LIBRARIES, stream_handle
from ckgen.tensors.aliases import Results, StreamLike
from ckgen.tensors.torch_tensors import check_strided, place_of
from ckgen.torch.registration import results_of
from ckgen.torch.sharding import on_shards
from ckgen.torch.sites import Site, Tensors, site_of


class CallError(InputError, ValueError, RuntimeError):
    """A refused call. Handlers written for PyTorch's own errors catch it too."""


def run(
    operator: Operator,
    inputs: tuple[torch.Tensor | None, ...],
    settings: dict[str, Any],
    scalars: dict[str, float],
    outs: tuple[torch.Tensor, ...],
    stream: StreamLike,
) -> Results:
    if forward_ad._current_level >= 0:  # PyTorch would drop the tangents without a word
        raise CallError("ckgen has no forward-mode derivatives, and would lose a dual tensor's tangent")
    pairs = zip(operator.inputs, inputs, strict=True)
    tensors = {
        operand.name: tensor for operand, tensor in pairs if tensor is not None or operand.fill is None
    }
    epilogue = operator.epilogue.name if operator.epilogue else None
    site = site_of(operator.name, settings, epilogue, tuple(tensors))
    out = {}
    if outs:
        pairs = zip(site.outputs, given_outputs(outs, site.outputs), strict=True)
        out = {operand.name: tensor for operand, tensor in pairs if tensor is not None}
    for name, tensor in (*tensors.items(), *out.items()):
        if not isinstance(tensor, Tensor):
            raise CallError(f"{name} must be a torch.Tensor, as another argument is; it is {tensor!r:.80}")
        check_strided(tensor)
    if stream is not None:
        with LIBRARIES[Tensor].on_stream(stream_handle(stream), place_of(tensors[operator.lead.name])):
            return run(operator, inputs, settings, scalars, outs, None)
    results = _written(*_with_outputs(site, tensors, scalars, out), tuple(scalars.values()), out)
    found = tuple([results[operand.name] for operand in site.outputs])
    return found if len(found) > 1 else found[0]


def _with_outputs(
    site: Site, tensors: Tensors, scalars: dict[str, float], out: Tensors
) -> tuple[Site, Tensors]:
    """Takes dtypes and old values from `out`. An input that is overwritten is kept for the gradient."""
    for operand in site.outputs:
        if operand.prior and scalars[operand.prior]:
            if operand.name not in out:
                raise CallError(f"{operand.prior} != 0 blends into out=, which is missing")
            tensors = tensors | {operand.name: out[operand.name]}
    if not out:
        return site, tensors
    dtypes = {operand.role: out[operand.name].dtype for operand in site.outputs if operand.name in out}
    options = {key: dtypes[role] for key, role in option_roles(site.operator).items() if role in dtypes}
    settings = site.settings | {key: site.settings.get(key) or dtype for key, dtype in options.items()}
    if torch.is_grad_enabled() and _any_requires_grad(*tensors.values()):
        tensors = {name: t.clone() if any(t is o for o in out.values()) else t for name, t in tensors.items()}
    return site_of(site.op, settings, site.epilogue, tuple(tensors)), tensors


def _written(site: Site, tensors: Tensors, scalars: tuple[float, ...], out: Tensors) -> Tensors:
    if site.operator.gradient and torch.is_grad_enabled() and _any_requires_grad(*tensors.values()):
        site = site.for_training
    shards = sys.modules.get("torch.distributed.tensor")
    if shards and any(isinstance(tensor, shards.DTensor) for tensor in tensors.values()):
        results = on_shards(site, tensors, scalars)
    else:
        results = results_of(site, tensors, scalars, out)
    for name, tensor in out.items():
        if (result := results[name]) is not tensor:
            if result.shape != tensor.shape:
                raise CallError(
                    f"out ({name}) must have shape {tuple(result.shape)}; it has {tuple(tensor.shape)}"
                )
            results[name] = tensor.copy_(result)
    for operand in site.updated:
        if operand.name in results:
            tensors[operand.name].detach().copy_(results[operand.name])
    return results
