"""What autograd saves of a call, and the gradients that it gets. calls/gradients.py makes them."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from ckgen.calls.gradients import Forward, saved_for
from ckgen.calls.sites import MOST_SITES, Scalars, Site
from ckgen.tensors.torch_private import add_legacy_batch, is_legacy_batched, remove_legacy_batch

Context = Any  # an autograd Function's, which takes any attribute


def keep(
    ctx: Context, site: Site, scalars: Scalars, given: Sequence[Tensor], results: Sequence[Tensor]
) -> None:
    """Saves what `gradients` will read. The Function's first argument is no tensor, and `given` follow it."""
    needed = _needed(site, ctx.needs_input_grad)
    saved = saved_for(site, scalars, needed)
    ctx.save_for_backward(*saved.pick((*given, *results)))
    ctx.call = site, scalars, needed, saved
    ctx.set_materialize_grads(False)
    codes = [result for result in results if result.itemsize == 1]
    if codes or site.updated:
        ctx.mark_non_differentiable(*codes, *results[len(site.outputs) :])


@lru_cache(maxsize=MOST_SITES)
def _needed(site: Site, needs: tuple[bool, ...]) -> tuple[str, ...]:
    unread = [operand.name for operand in site.inputs if operand.updated or operand.is_idle]
    return tuple(name for name in compress(site.given, needs[1:]) if name not in unread)


def gradients(ctx: Context, seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
    """From the gradients of a call's results, that of each tensor that it was given."""
    site, scalars, needed, (names, _, way) = ctx.call
    given = {name: seed for name, seed in zip(site.output_names, seeds, strict=False) if seed is not None}
    if any(map(is_legacy_batched, given.values())):
        return _one_by_one(ctx, seeds)
    saved = dict(zip(names, ctx.saved_tensors, strict=True))
    found = way(Forward(site, saved, scalars, needed), given) if given and needed else {}
    return [found.get(name) if name in needed else None for name in site.given]


def _one_by_one(ctx: Context, seeds: Sequence[Any]) -> list[Tensor | None]:
    """`is_grads_batched` uses an older vmap, which takes no rule for an operator."""
    batches = {
        place: remove_legacy_batch(seed, 1, 0, 0)
        for place, seed in enumerate(seeds)
        if seed is not None and is_legacy_batched(seed)
    }
    rows: list[Any] = []
    for items in zip(*batches.values(), strict=True):
        own = dict(zip(batches, items, strict=True))
        rows.append(gradients(ctx, [own.get(place, seed) for place, seed in enumerate(seeds)]))
    columns = zip(*rows, strict=True)
    return [None if each[0] is None else add_legacy_batch(torch.stack(each), 0, 1) for each in columns]
