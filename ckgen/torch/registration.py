"""`torch.ops.ckgen.call`, the one operator that stands for all of ckgen's, and a quicker way to its kernel.

Tracers, dispatch modes and tensor subclasses go through the operator. A plain eager call goes straight to the
same kernel and gradient, because the dispatcher's trips through Python cost more than the launch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ckgen.calls.sites import Scalars, Site
from ckgen.tensors.torch_private import (
    KEYS_BELOW_AUTOGRAD,
    any_requires_grad,
    are_transforms_active,
    below_autograd,
    is_being_compiled,
    is_view,
)
from ckgen.tensors.torch_tensors import is_recorded, is_stand_in
from ckgen.torch.batching import batched
from ckgen.torch.gradients import Context, gradients, keep
from ckgen.torch.sites import Tensors, allocated, read_site, results_in_graph, text_of
from ckgen.torch.transforms import Transformed

LIBRARY = torch.library.Library("ckgen", "DEF")
# The results' layout follows from the inputs', so the compiler must not change that.
_KEEP_STRIDES = torch.Tag.needs_exact_strides
_DEVICE_KEYS = (torch.DispatchKey.CUDA, torch.DispatchKey.CPU)


def _launched(site: Site, tensors: tuple[Tensor, ...], scalars: Scalars, out: Tensors) -> tuple[Tensor, ...]:
    """Runs the kernel, which writes `out` and what is updated."""
    outs = tuple(map(out.get, site.output_names)) if out else None
    results = site.run(tensors[: len(site.inputs)], scalars, outs, None)
    return results if type(results) is tuple else (results,)


def _with_copies(tensors: list[Tensor], text: str) -> tuple[Site, Tensors]:
    """A graph's operator runs on copies of what the kernel would overwrite."""
    site = read_site(text)
    named = dict(zip(site.given, tensors, strict=True))
    return site, named | {o.name: named[o.name].clone() for o in results_in_graph(site) if o.name in named}


def _functional(tensors: list[Tensor], text: str, scalars: Scalars) -> list[Tensor]:
    site, named = _with_copies(tensors, text)
    blended = {name: named[name] for name in site.given[len(site.inputs) :]}
    results = _launched(site, tuple(named.values()), tuple(scalars), blended)
    return [*results, *(named[operand.name] for operand in site.updated)]


def _fake(tensors: list[Tensor], text: str, scalars: Scalars) -> list[Tensor]:
    if is_being_compiled():
        from ckgen.torch.backend.explicit_calls import teach_inductor

        teach_inductor()
    site, named = _with_copies(tensors, text)
    return [*allocated(site, named), *(named[operand.name] for operand in site.updated)]


def _with_autograd(
    keys: torch.DispatchKeySet, tensors: list[Tensor], text: str, scalars: Scalars
) -> list[Tensor]:
    """Unlike `register_autograd`, it spares a compiled graph a second trip through the dispatcher."""
    if torch.is_grad_enabled() and any_requires_grad(*tensors):
        return [*Transformed.apply(_Dispatched(read_site(text), tuple(scalars)), *tensors)]
    later = keys & KEYS_BELOW_AUTOGRAD
    if later.highestPriorityTypeId() in _DEVICE_KEYS:
        return _functional(tensors, text, scalars)
    with below_autograd():
        return torch.ops.ckgen.call.default.redispatch(later, tensors, text, scalars)


LIBRARY.define(
    "call(Tensor[] tensors, str site, float[] scalars) -> Tensor[]",
    tags=(_KEEP_STRIDES, torch.Tag.pt2_compliant_tag),
)
LIBRARY.impl("call", _functional, "CompositeExplicitAutograd")
LIBRARY.impl("call", _with_autograd, "Autograd", with_keyset=True)
torch.library.register_fake("ckgen::call", _fake, lib=LIBRARY)
torch.library.register_vmap("ckgen::call", batched, lib=LIBRARY)


@dataclass(frozen=True)
class _Dispatched:
    """A call that goes through the operator, as a Function runs it."""

    site: Site
    scalars: Scalars

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.ops.ckgen.call(tensors, text_of(self.site), self.scalars))

    def keep(self, ctx: Context, tensors: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        keep(ctx, self.site, self.scalars, tensors, results)

    pull_back = staticmethod(gradients)


class ckgen_call(torch.autograd.Function):  # its name shows in a result's grad_fn
    @staticmethod
    def forward(ctx: Context, call: tuple[Site, Scalars, Tensors], *tensors: Tensor) -> tuple[Tensor, ...]:
        site, scalars, out = call
        results = _launched(site, tensors, scalars, out)
        keep(ctx, site, scalars, tensors, results)
        return results

    @staticmethod
    def backward(ctx: Context, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *gradients(ctx, seeds)


# Function.apply adds only the handling of torch.func.
run_eagerly = super(torch.autograd.Function, ckgen_call).apply


def results_of(site: Site, tensors: Tensors, scalars: Scalars, out: Tensors) -> Tensors:
    """Each of the site's results by name. Where it can, this writes `out` and what is updated itself."""
    given = tensors.values()
    if are_transforms_active():
        results = Transformed.apply(_Dispatched(site, scalars), *given)
    elif is_recorded() or any(map(is_stand_in, given)) or not out.keys().isdisjoint(tensors):
        # A graph need not keep a tensor that gives only its layout, or compute it again.
        unread = {o.name: torch.empty_like(tensors[o.name]) for o in site.inputs if o.is_idle}
        results = torch.ops.ckgen.call([*(tensors | unread).values()], text_of(site), scalars)
    else:
        fresh = {name: tensor for name, tensor in out.items() if _is_fresh(tensor, tensors)}
        results = run_eagerly((site, scalars, fresh), *given)
    return {operand.name: result for operand, result in zip(results_in_graph(site), results, strict=False)}


def _is_fresh(out: Tensor, inputs: Tensors) -> bool:
    """Whether autograd may take it for a tensor that the call has just made."""
    is_input = any(out is tensor for tensor in inputs.values())
    return not (is_input or out.requires_grad or is_view(out) or is_stand_in(out))
