"""Takes a call that PyTorch must see from its site, and gives its results as the function would."""

import sys

import torch
from torch import Tensor

from ckgen.calls.sites import Scalars, Site, site_of
from ckgen.errors import InputError
from ckgen.problems.problem import given_outputs, option_roles
from ckgen.tensors import LIBRARIES, stream_handle
from ckgen.tensors.aliases import Results, StreamLike
from ckgen.tensors.torch_private import (
    any_requires_grad,
    are_transforms_active,
    is_wrapped_by_transform,
    may_have_duals,
)
from ckgen.tensors.torch_tensors import check_strided, is_recorded, place_of
from ckgen.torch.references import through_reference as through_reference
from ckgen.torch.registration import results_of, run_eagerly
from ckgen.torch.sharding import on_shards
from ckgen.torch.sites import Tensors

_PLAIN = (Tensor, torch.nn.Parameter)
# PyTorch would drop the tangents without a word.
NO_FORWARD_MODE = "ckgen has no forward-mode derivatives, and would lose a dual tensor's tangent"


class CallError(InputError, ValueError, RuntimeError):
    """A refused call. Handlers written for PyTorch's own errors catch it too."""


def run(
    site: Site, inputs: tuple[Tensor, ...], scalars: Scalars, outs: tuple[Tensor, ...], stream: StreamLike
) -> Results:
    if may_have_duals():
        raise CallError(NO_FORWARD_MODE)
    if not outs and stream is None and are_plain(inputs):  # So it is autograd alone that must see the call.
        results = run_eagerly((site.for_shapes(inputs).for_training, scalars, None), *inputs)
        return results[0] if len(site.outputs) == 1 else results[: len(site.outputs)]
    tensors = dict(zip(site.given, inputs, strict=True))
    pairs = zip(site.output_names, given_outputs(outs, site.outputs), strict=True)
    out = {name: tensor for name, tensor in pairs if tensor is not None}
    for name, tensor in (*tensors.items(), *out.items()):
        if not isinstance(tensor, Tensor):
            raise CallError(f"{name} must be a torch.Tensor, as another argument is; it is {tensor!r:.80}")
        check_strided(tensor)
    site = site.for_shapes(inputs)
    if stream is not None:
        with LIBRARIES[Tensor].on_stream(stream_handle(stream), place_of(tensors[site.operator.lead.name])):
            return run(site, inputs, scalars, outs, None)
    results = _written(*_with_outputs(site, tensors, scalars, out), scalars, out)
    found = tuple(map(results.get, site.output_names))
    return found if len(found) > 1 else found[0]


def are_plain(tensors: tuple[Tensor, ...]) -> bool:
    """Whether their operators only work on their memory, and no tracer or transform is at work."""
    if are_transforms_active() or is_recorded():
        return False
    for tensor in tensors:  # noqa: SIM110, since a loop is quicker for so few
        if type(tensor) not in _PLAIN or tensor.is_meta or is_wrapped_by_transform(tensor):
            return False
    return True


def _with_outputs(site: Site, tensors: Tensors, scalars: Scalars, out: Tensors) -> tuple[Site, Tensors]:
    """Takes dtypes and old values from `out`. An input that is overwritten is kept for the gradient."""
    for operand in site.outputs:
        if operand.is_scattered or (
            operand.prior and scalars[list(site.operator.scalars).index(operand.prior)]
        ):
            if operand.name not in out:
                raise CallError(operand.why_out_is_needed)
            tensors = tensors | {operand.name: out[operand.name]}
    if not out:
        return site, tensors
    dtypes = {operand.role: out[operand.name].dtype for operand in site.outputs if operand.name in out}
    options = {key: dtypes[role] for key, role in option_roles(site.operator).items() if role in dtypes}
    settings = site.settings | {key: site.settings.get(key) or dtype for key, dtype in options.items()}
    if torch.is_grad_enabled() and any_requires_grad(*tensors.values()):
        tensors = {name: t.clone() if any(t is o for o in out.values()) else t for name, t in tensors.items()}
    return site_of(site.operator, settings, tuple(tensors)), tensors


def _written(site: Site, tensors: Tensors, scalars: Scalars, out: Tensors) -> Tensors:
    if torch.is_grad_enabled() and any_requires_grad(*tensors.values()):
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
