"""Runs one of Dynamo's graphs as formulas, and joins its forward and backward passes under autograd."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule

from ckgen.tensors.overlap import overlap
from ckgen.tensors.torch_private import are_transforms_active, is_legacy_batched, share_storage, tree_leaves
from ckgen.tensors.torch_tensors import is_stand_in
from ckgen.torch.calls import CallError
from ckgen.torch.fusing.emitting import emitted
from ckgen.torch.fusing.functions import Differentiable, run_eagerly
from ckgen.torch.fusing.nodes import ancestors
from ckgen.torch.fusing.pruning import simplified, without
from ckgen.torch.fusing.saving import saved_nodes
from ckgen.torch.fusing.tracing import examples_of, floats_of, joint_of
from ckgen.torch.gradients import Context
from ckgen.torch.sites import spec_of
from ckgen.torch.transforms import Seeds, Transformed
from ckgen.torch.translator.axes import hint
from ckgen.torch.translator.pooling import pooling_of, replace_pooling

Function = Callable[..., Any]


def fused_graph(module: GraphModule) -> Function:
    """A function that takes and gives what the graph does."""
    tensors = [each for each in examples_of(module.graph) if isinstance(each, Tensor)]
    every = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    if any(isinstance(each, Tensor) and hint(each.numel()) == 0 for each in every):
        return module.forward  # There is nothing to compute.
    passes = TracedPasses(module)
    has_autograd = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return (
        passes.run
        if has_autograd or passes.joint.seeds or passes.joint.written or passes.floats
        else passes.forward
    )


def _with_own_pooling(module: GraphModule) -> GraphModule:
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in [*graph.nodes]:
        if arguments := pooling_of(node):
            replace_pooling(node, arguments)
    return GraphModule(module, graph)


class TracedPasses:
    """It knows arguments and values by their places."""

    def __init__(self, module: GraphModule) -> None:
        self.as_written = module.forward
        self.autocast = [
            (on, torch.get_autocast_dtype(on), torch.is_autocast_enabled(on)) for on in ("cpu", "cuda")
        ]
        self.floats = floats_of(module.graph)
        joint = self.joint = simplified(joint_of(_with_own_pooling(module)))
        arguments = dict(enumerate(joint.arguments))
        self.tensors = [
            place for place, node in arguments.items() if isinstance(node.meta.get("val"), Tensor)
        ]
        self.numbers = [place for place in arguments if place not in self.tensors]
        needed = ancestors(joint.gradients.values())
        self.read = [place for place in self.tensors if arguments[place] in needed]  # by the gradients

        self.count = len(joint.values) - len(joint.written)  # of the results
        results = enumerate(joint.values[: self.count])
        self.same = {place: joint.arguments.index(own) for place, own in results if own in joint.arguments}
        saved = saved_nodes(joint)
        outputs = [*joint.values, *(node for node in saved if node not in joint.values)]
        self.saved = {node.name: outputs.index(node) for node in saved}
        targets = dict(
            zip(joint.values[self.count :], map(arguments.__getitem__, joint.written), strict=True)
        )
        self.forward = emitted(
            joint.graph, joint.arguments, outputs, False, joint.values, {} if joint.seeds else targets
        )
        self.backward = cache(self._backward)
        if joint.seeds:
            self.backward(())  # Dynamo can guard what this assumes of lengths only while it waits for us.

    def _backward(self, absent: tuple[int, ...]) -> tuple[list[int], Function]:
        """The arguments that get a gradient if these values have none, and the function that gives it."""
        joint = without(self.joint, absent)
        named = {node.name: node for node in joint.graph.nodes}
        inputs = [joint.arguments[place] for place in (*self.numbers, *self.read)]
        inputs += [*map(named.__getitem__, self.saved), *joint.seeds.values()]
        return [*joint.gradients], emitted(joint.graph, inputs, [*joint.gradients.values()], True, (), {})

    def run(self, *given: Any) -> Sequence[Any]:
        joint = self.joint
        arguments = [*given]
        for place in self.floats:
            arguments[place] = given[place].item()
        for place, other in product(joint.written, self.tensors):
            if place != other and share_storage(given[place], given[other]):
                _check_apart(given[place], given[other])
        if joint.seeds:
            for place in joint.written:
                arguments[place] = given[place].clone() if place in self.read else given[place]
            values = (Transformed.apply if are_transforms_active() else run_eagerly)(self, *arguments)
        else:
            with torch.no_grad():
                values = self.forward(*arguments)
        for index, place in enumerate(joint.written, self.count):
            if values[index] is not given[place]:
                (given[place] if index in joint.seeds else given[place].detach()).copy_(values[index])
        results = [*values[: self.count]]
        for index, place in self.same.items():
            results[index] = given[place]
        return results

    def keep(self, ctx: Context, arguments: Sequence[Any], values: Sequence[Any]) -> None:
        ctx.save_for_backward(
            *map(arguments.__getitem__, self.read), *map(values.__getitem__, self.saved.values())
        )
        constants = (each for place, each in enumerate(values) if place not in self.joint.seeds)
        ctx.mark_non_differentiable(*(each for each in constants if isinstance(each, Tensor)))
        ctx.set_materialize_grads(False)
        ctx.outline = [(each.shape, each.dtype) if isinstance(each, Tensor) else each for each in arguments]

    def pull_back(self, ctx: Context, seeds: Seeds) -> Seeds:
        absent = tuple(place for place in self.joint.seeds if seeds[place] is None)
        present = [seeds[place] for place in self.joint.seeds if place not in absent]
        places, backward = self.backward(absent)
        backward = partial(backward, *map(ctx.outline.__getitem__, self.numbers))
        if places and any(map(is_legacy_batched, present)):  # That older vmap takes no rule for an operator.
            backward = partial(self._by_pytorch, ctx.outline, absent)
        elif places and torch.is_grad_enabled():
            by_pytorch = partial(self._by_pytorch, ctx.outline, absent)
            backward = partial(Transformed.apply, Differentiable(backward, by_pytorch))
        gradients: list[Tensor | None] = [None] * len(ctx.outline)
        for place, gradient in zip(places, backward(*ctx.saved_tensors, *present), strict=True):
            gradients[place] = gradient
        return gradients

    def _by_pytorch(
        self, outline: Sequence[Any], absent: tuple[int, ...], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        """The backward pass of the graph as it was written. It takes what was saved, and the seeds."""
        seeded = [place for place in self.joint.seeds if place not in absent]
        arguments = dict(enumerate(outline))
        for place in set(self.tensors) - set(self.read):  # No gradient depends on their values.
            shape, dtype = outline[place]
            arguments[place] = (tensors[0] if self.read else tensors[-1]).new_ones(shape, dtype=dtype)
        arguments |= zip(self.read, tensors, strict=False)
        arguments |= {place: torch.tensor(outline[place], dtype=torch.float64) for place in self.floats}

        def values(varying: dict[int, Tensor]) -> list[Tensor]:
            given = arguments | varying
            given |= {place: given[place].clone() for place in self.joint.written}
            with ExitStack() as stack:
                for settings in self.autocast:
                    stack.enter_context(torch.autocast(*settings))
                found = [*self.as_written(*given.values()), *map(given.__getitem__, self.joint.written)]
            return [found[place] for place in seeded]

        _, pull_back = torch.func.vjp(values, {place: arguments[place] for place in self.backward(absent)[0]})
        return tuple(pull_back([*tensors[-len(seeded) :]])[0].values())


def _check_apart(written: Tensor, other: Tensor) -> None:
    """Refuses tensors that overlap, since a graph takes its arguments to be distinct."""
    if is_stand_in(written) or overlap(
        spec_of(written), written.data_ptr(), spec_of(other), other.data_ptr()
    ):
        raise CallError("a fused function writes to a tensor that overlaps another of its tensors")
