"""The gradient of any call: by the operator's own rule, else by a derived kernel, else through its reference.

The first two make more calls, each of which has a gradient in turn. So there are derivatives of every order.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from ckgen.calls.dispatch import call
from ckgen.calls.gradients import Derived, derive
from ckgen.errors import InputError
from ckgen.operators.gradient_rules import Step
from ckgen.plugins import on_redefinition
from ckgen.tensors.specs import TensorSpec
from ckgen.tensors.torch_tensors import is_recorded
from ckgen.torch.references import through_reference
from ckgen.torch.sites import Scalars, Site, Tensors

Context = Any  # an autograd Function's, which takes any attribute


def keep(
    ctx: Context,
    site: Site,
    scalars: Scalars,
    given: Sequence[Tensor],
    results: Sequence[Tensor],
    needs: Sequence[bool],
) -> None:
    """Saves what `gradients` will read."""
    inputs = dict(zip(site.given, given, strict=True))
    for operand in site.updated:
        del inputs[operand.name]
    tensors = {operand.name: result for operand, result in zip(site.outputs, results, strict=False)} | inputs
    ctx.site = site
    ctx.scalars = scalars
    ctx.keywords = site.keywords(scalars)
    ctx.needed = [
        name for name, is_needed in zip(site.given, needs, strict=True) if is_needed and name in inputs
    ]
    rule = site.operator.gradient
    reads = rule and rule.reads(Step(site.op, tensors, ctx.keywords, ctx.needed))
    ctx.rule = rule if reads else None
    ctx.names = [name for name in reads or inputs if name in tensors]
    ctx.save_for_backward(*[tensors[name] for name in ctx.names])
    ctx.set_materialize_grads(False)
    codes = [result for result in results if result.itemsize == 1]
    if constants := [*codes, *results[len(site.outputs) :]]:
        ctx.mark_non_differentiable(*constants)


def gradients(ctx: Context, seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
    """From those of the site's results, that of each tensor that it was given."""
    if any(seed is not None and is_legacy_batchedtensor(seed) for seed in seeds):
        return _one_by_one(ctx, seeds)
    site = ctx.site
    site.restore()
    tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
    given = {o.name: seed for o, seed in zip(site.outputs, seeds, strict=False) if seed is not None}
    if not given:
        found = {}
    elif ctx.rule:
        found = ctx.rule.gradients(
            Step(site.op, tensors, ctx.keywords, ctx.needed), given, call, through_reference
        )
    elif derived := _derived(site, tuple(ctx.scalars), tensors, given, ctx.needed):
        found = derived.run(tensors, given)
    else:
        found = through_reference(Step(site.op, tensors, ctx.keywords, ctx.needed), given)
    return [found.get(name) if name in ctx.needed else None for name in site.given]


def _one_by_one(ctx: Context, seeds: Sequence[Any]) -> list[Tensor | None]:
    """`is_grads_batched` uses an older vmap, which takes no rule for an operator."""
    batches = {
        place: torch._remove_batch_dim(seed, 1, 0, 0)
        for place, seed in enumerate(seeds)
        if seed is not None and is_legacy_batchedtensor(seed)
    }
    rows: list[Any] = []
    for items in zip(*batches.values(), strict=True):
        own = dict(zip(batches, items, strict=True))
        rows.append(gradients(ctx, [own.get(place, seed) for place, seed in enumerate(seeds)]))
    columns = zip(*rows, strict=True)
    return [None if each[0] is None else torch._add_batch_dim(torch.stack(each), 0, 1) for each in columns]


def _derived(
    site: Site, scalars: Scalars, tensors: Tensors, given: Collection[str], needed: Collection[str]
) -> Derived | None:
    kinds = tuple([(name, tensor.shape, tensor.dtype) for name, tensor in tensors.items()])
    plan = _plan.__wrapped__ if is_recorded() else _plan  # a tracer's lengths may be symbols
    return plan(site, scalars, kinds, tuple(given), tuple(needed))


@lru_cache(maxsize=4096)
def _plan(
    site: Site, scalars: Scalars, kinds: tuple[Any, ...], given: tuple[str, ...], needed: tuple[str, ...]
) -> Derived | None:
    specs = {name: TensorSpec(shape, dtype) for name, shape, dtype in kinds}
    try:
        return derive(site.op, specs, site.keywords(scalars), given, needed)
    except InputError:  # it is no formula, or a table needs a gradient, or the gradient is too long a formula
        return None


on_redefinition.append(_plan.cache_clear)
