"""Runs one of Dynamo's graphs as formulas, and joins its forward and backward passes under autograd."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from ckgen.tensors.overlap import overlap
from ckgen.tensors.torch_private import are_transforms_active, is_legacy_batched, share_storage
from ckgen.tensors.torch_tensors import is_stand_in
from ckgen.torch.calls import CallError
from ckgen.torch.fusing.emitting import emitted
from ckgen.torch.fusing.splitting import ancestors, saved_nodes, simplified, without
from ckgen.torch.fusing.tracing import examples_of, joint_of
from ckgen.torch.gradients import Context
from ckgen.torch.sites import spec_of
from ckgen.torch.translator.axes import hint

Function = Callable[..., Any]
Seeds = Sequence[Tensor | None]


class Passes:
    def __init__(self, module: GraphModule) -> None:
        examples = examples_of(module.graph)
        self.as_written = module.forward
        if any(isinstance(each, Tensor) and not hint(each.numel()) for each in examples):
            self.run = module.forward  # There is nothing to compute.
            return
        joint = self.joint = without(simplified(joint_of(module)), ())
        self.autocast = [
            (on, torch.get_autocast_dtype(on), torch.is_autocast_enabled(on)) for on in ("cpu", "cuda")
        ]
        given = zip(module.graph.find_nodes(op="placeholder", sort=True), examples, strict=True)
        self.floats = [
            place for place, (node, each) in enumerate(given) if each is not node.meta["example_value"]
        ]
        self.tensors = [place for place, each in enumerate(examples) if isinstance(each, Tensor)]
        self.count = len(joint.values) - len(joint.written)  # of the results
        self.same = {
            place: joint.arguments.index(own)
            for place, own in enumerate(joint.values)
            if own in joint.arguments and place not in joint.seeds
        }
        self.saved = saved_nodes(joint)
        outputs = [*joint.values, *(node for node in self.saved if node not in joint.values)]
        self.saved_places = [outputs.index(node) for node in self.saved]
        read = ancestors(joint.gradients.values())
        self.read = [place for place in self.tensors if joint.arguments[place] in read]
        self.numbers = [place for place in range(len(examples)) if place not in self.tensors]
        targets = dict(
            zip(joint.values[self.count :], (joint.arguments[place] for place in joint.written), strict=True)
        )
        self.forward = emitted(joint.arguments, outputs, False, {} if joint.seeds else targets)
        self.backward = cache(self._backward)
        if joint.seeds:
            self.backward(())
        is_bare = not (
            joint.seeds
            or joint.written
            or self.floats
            or (torch.is_grad_enabled() and any(examples[p].requires_grad for p in self.tensors))
        )
        self.run = self.forward if is_bare else self._run

    def _backward(self, absent: tuple[int, ...]) -> tuple[list[int], Function]:
        """The arguments that get a gradient where these values have none, and the function that gives those."""
        joint = without(self.joint, absent)
        copies = {node.meta["original"]: node for node in joint.graph.nodes}
        saved = [copies[node.meta["original"]] for node in self.saved]
        inputs = [
            *(joint.arguments[place] for place in (*self.numbers, *self.read)),
            *saved,
            *joint.seeds.values(),
        ]
        return [*joint.gradients], emitted(inputs, [*joint.gradients.values()], True)

    def _run(self, *given: Any) -> Sequence[Any]:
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
            values = (_Transformed.apply if are_transforms_active() else _run_eagerly)(self, *arguments)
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
            *(arguments[place] for place in self.read), *(values[place] for place in self.saved_places)
        )
        ctx.mark_non_differentiable(
            *(
                each
                for place, each in enumerate(values)
                if place not in self.joint.seeds and isinstance(each, Tensor)
            )
        )
        ctx.set_materialize_grads(False)
        ctx.step = self
        ctx.outline = [(each.shape, each.dtype) if isinstance(each, Tensor) else each for each in arguments]

    def pull_back(self, ctx: Context, given: Seeds) -> list[Tensor | None]:
        absent = tuple(place for place in self.joint.seeds if given[place] is None)
        seeds = [given[place] for place in self.joint.seeds if place not in absent]
        places, backward = self.backward(absent)
        numbers = [ctx.outline[place] for place in self.numbers]
        if torch.is_grad_enabled() or any(map(is_legacy_batched, seeds)):
            found = _Gradient(self, ctx.outline, absent).of(*ctx.saved_tensors, *seeds) if places else ()
        else:
            found = backward(*numbers, *ctx.saved_tensors, *seeds)
        gradients: list[Tensor | None] = [None] * len(ctx.outline)
        for place, gradient in zip(places, found, strict=True):
            gradients[place] = gradient
        return gradients


class _Gradient:
    """A backward pass that may be differentiated. PyTorch does that, on the function as it was written."""

    def __init__(self, passes: Passes, outline: Sequence[Any], absent: tuple[int, ...]) -> None:
        self.passes = passes
        self.outline = outline
        self.seeded = [place for place in passes.joint.seeds if place not in absent]
        self.places, self.backward = passes.backward(absent)

    def of(self, *tensors: Tensor) -> Sequence[Tensor]:
        """They are the arguments that it reads, the saved values and the seeds."""
        return (
            self._by_pytorch(*tensors)
            if any(map(is_legacy_batched, tensors))
            else _Transformed.apply(self, *tensors)
        )

    def forward(self, *tensors: Tensor) -> Sequence[Tensor]:
        found = self.backward(*(self.outline[place] for place in self.passes.numbers), *tensors)
        return tuple(gradient.detach() for gradient in found)

    def keep(self, ctx: Context, arguments: Sequence[Tensor], values: Sequence[Tensor]) -> None:
        ctx.save_for_backward(*arguments)
        ctx.step = self

    def pull_back(self, ctx: Context, seeds: Seeds) -> list[Tensor | None]:
        tensors = ctx.saved_tensors
        reals = {place: each for place, each in enumerate(tensors) if ctx.needs_input_grad[1 + place]}
        of_reals = lambda reals: self._by_pytorch(
            *(reals.get(place, each) for place, each in enumerate(tensors))
        )  # noqa: E731
        (found,) = torch.func.vjp(of_reals, reals)[1](tuple(seeds))
        return [found.get(place) for place in range(len(tensors))]

    def _by_pytorch(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        passes = self.passes
        arguments = dict(enumerate(self.outline))
        for place in passes.tensors:  # No gradient depends on the values of those that were not saved.
            arguments[place] = tensors[-1].new_ones(arguments[place][0], dtype=arguments[place][1])
        arguments |= zip(passes.read, tensors, strict=False)
        arguments |= {place: torch.tensor(arguments[place], dtype=torch.float64) for place in passes.floats}

        def values(varying: dict[int, Tensor]) -> list[Tensor]:
            given = arguments | varying
            given |= {place: given[place].clone() for place in passes.joint.written}
            with ExitStack() as stack:
                for settings in passes.autocast:
                    stack.enter_context(torch.autocast(*settings))
                found = [*passes.as_written(*given.values()), *map(given.get, passes.joint.written)]
            return [found[place] for place in self.seeded]

        pull_back = torch.func.vjp(values, {place: arguments[place] for place in self.places})[1]
        return tuple(pull_back([*tensors[-len(self.seeded) :]])[0].values())


class _Transformed(torch.autograd.Function):
    """torch.func takes only a Function of this form."""

    generate_vmap_rule = True

    @staticmethod
    def forward(step: Passes | _Gradient, *arguments: Any) -> Any:
        return step.forward(*arguments)

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        inputs[0].keep(ctx, inputs[1:], output)

    @staticmethod
    def backward(ctx: Context, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.step.pull_back(ctx, seeds)


class ckgen_fused(torch.autograd.Function):  # its name shows in a result's grad_fn
    @staticmethod
    def forward(ctx: Context, passes: Passes, *arguments: Any) -> Any:
        values = passes.forward(*arguments)
        passes.keep(ctx, arguments, values)
        return values

    backward = _Transformed.backward


_run_eagerly = super(torch.autograd.Function, ckgen_fused).apply


def _check_apart(written: Tensor, other: Tensor) -> None:
    """A graph takes its arguments to be distinct."""
    if is_stand_in(written) or overlap(
        spec_of(written), written.data_ptr(), spec_of(other), other.data_ptr()
    ):
        raise CallError("a fused function writes to a tensor that overlaps another of its tensors")
