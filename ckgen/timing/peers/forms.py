"""A form is an operator as a PyTorch user would write it.

Its `run` closes over plain values only, so that torch.compile traces it whole.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from ckgen.problems.problem import Problem
from ckgen.tensors.dtypes import LONG_NAMES

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Form:
    run: Callable[[Tensors], Tensors]  # results by name, in any shape with the right order of elements
    prepare: Callable[[Tensors], Tensors] = dict  # not timed: what a model would hold ready
    is_traced: bool = False  # whether `run` is unrolled into a graph before torch.compile reads it


def torch_dtype(name: str) -> torch.dtype:
    return getattr(torch, LONG_NAMES[name])


def epilogue_params(problem: Problem) -> dict[str, float]:
    return {k.removeprefix("epilogue_"): v for k, v in problem.scalars.items() if k.startswith("epilogue_")}


def to_the_end(problem: Problem) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The two arguments of a `movedim` that puts the reduced axes last."""
    axes = problem.space.reduced
    rank = len(problem.space.lengths)
    return axes, tuple(range(rank - len(axes), rank))


def is_plain(problem: Problem) -> bool:
    """Whether the reduced axes exist and no weight or statistic is given in a shape that broadcasts."""
    space = problem.space
    shaped = all(problem.tensors[o.name].shape == space.shape_of(o) for o in problem.operands)
    return shaped and bool(space.reduced or space.weights)


def into_space(problem: Problem) -> Callable[[Tensors], Tensors]:
    """Reshapes tensors to broadcast against each other, in f32 at least."""
    lengths = {name: view[0] for name, view in problem.views.items()}
    return lambda t: {
        name: t[name].reshape(lengths[name]).to(torch.promote_types(t[name].dtype, torch.float32))
        for name in lengths
        if name in t
    }


def widened(t: Tensors) -> Tensors:
    """Batchnorm's vectors, which PyTorch keeps in f32 beside an input of 16 bits."""
    wide = torch.promote_types(t["x"].dtype, torch.float32)
    return {name: tensor if name in ("x", "dy") else tensor.to(wide) for name, tensor in t.items()}


def channel_axis(problem: Problem) -> int | None:
    channels = problem.space.weights or problem.space.kept
    return channels[0] if len(channels) == 1 < len(problem.space.shape) and is_plain(problem) else None
