"""vmap. The batch becomes one more kept axis where the operator allows, and is otherwise a loop."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ckgen.calls.sites import Scalars, Site
from ckgen.errors import InputError
from ckgen.operators.space import Space
from ckgen.torch.sites import Tensors, problem_of, read_site, results_in_graph, text_of


def batched(
    info: Any, axes: tuple[Sequence[int | None], ...], tensors: list[Tensor], text: str, scalars: Scalars
) -> tuple[list[Tensor], list[int]]:
    site = read_site(text)
    size = info.batch_size
    triples = list(zip(site.given, tensors, axes[0], strict=True))
    stacked = {name: tensor.movedim(axis, 0) for name, tensor, axis in triples if axis is not None}
    shared = dict(zip(site.given, tensors, strict=True))
    one = shared | {name: tensor.new_empty(tensor.shape[1:]) for name, tensor in stacked.items()}
    results = _at_once(site, size, one, stacked, scalars)
    if results is None:
        items = [shared | {name: tensor[item] for name, tensor in stacked.items()} for item in range(size)]
        each = [torch.ops.ckgen.call([*item.values()], text, scalars) for item in items or [one]]
        results = [torch.stack(column)[:size] for column in zip(*each, strict=True)]
    return results, [0] * len(results)


def _at_once(site: Site, size: int, one: Tensors, stacked: Tensors, scalars: Scalars) -> list[Tensor] | None:
    """`one` has the shapes of an item. The space and the results show whether the new axis is merely kept."""
    single = problem_of(site, one)
    rank = len(single.space.shape)
    program = site.operator.program
    counted = program.atoms("index_along", "count_along") if program else ()
    if any(int(axis) >= 0 for axis in counted) or any(
        o.is_seed or o.is_image or (o.is_table and o.spans != "weights") for o in single.operands
    ):
        return None
    whole = dict(one)
    for operand in single.operands:
        if operand.spans == "weights" and (
            operand.name in stacked or one.get(operand.name, torch.empty(0)).dim() == rank
        ):
            return None
        if operand.name in one and operand.spans != "weights":
            shape = one[operand.name].shape
            tensor = (
                stacked[operand.name] if operand.name in stacked else one[operand.name].expand(size, *shape)
            )
            new_axes = rank - len(shape) if operand.spans == "all" else 0
            whole[operand.name] = tensor[(slice(None),) + (None,) * new_axes]
    if "dims" in site.operator.keywords:
        site = site.changed(dims=tuple(axis + 1 for axis in single.space.reduced or single.space.weights))
    try:
        wider = problem_of(site, whole)
    except InputError:
        return None
    shapes = (
        (wider.tensors[o.name].shape, (size, *single.tensors[o.name].shape)) for o in results_in_graph(site)
    )
    if _roles(wider.space, 0) != _roles(single.space, 1) or any(new != old for new, old in shapes):
        return None
    return torch.ops.ckgen.call([*whole.values()], text_of(site), scalars)


def _roles(space: Space, shift: int) -> list[Any]:
    moved = [[axis + shift for axis in axes] for axes in (space.reduced, space.weights)]
    return [*moved, space.split and space.split[0] + shift]
