"""A translated region as ckgen would run it: its problems, their kernels and its estimated time."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ckgen.calls.registries import registry_for
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.launch.devices import target_of
from ckgen.problems.problem import Problem
from ckgen.tensors import LIBRARIES
from ckgen.tensors.torch_private import on_plain_tensors
from ckgen.tensors.torch_tensors import place_of
from ckgen.torch.backend.layouts import Layouts
from ckgen.torch.backend.partition import Found
from ckgen.torch.translator.axes import View
from ckgen.torch.translator.examples import in_this_call, viewed
from ckgen.torch.translator.translation import FormulaCall


def recipe_of(call: FormulaCall) -> tuple[list[list[View]], list[Any]]:
    """What a SiteLauncher's recipe gives, in terms of the graph's symbols."""
    return [*(views for _, views in call.inputs), *(each.as_result for each in call.outputs)], call.scalars


class Offer:
    def __init__(self, found: Found, layouts: Layouts) -> None:
        """It raises a CkgenError if no plan can run the region."""
        self.nodes = found.nodes
        self.calls = found.calls
        self.layouts = layouts
        sources = (source for call in self.calls for source, _ in call.inputs)
        self.inputs = [*dict.fromkeys(source for source in sources if isinstance(source, Node))]
        self.outputs = [each.node for call in self.calls for each in call.outputs]
        self.device = self.outputs[0].meta["val"].device
        self.registry = registry_for(target_of(place_of(self.outputs[0].meta["val"])))
        with on_plain_tensors():
            self.problems = [*map(self._problem, self.calls)]

    def examples(self, call: FormulaCall) -> list[Tensor]:
        """Tensors with no memory, for the buffers that a call is given."""
        inputs = (
            self.layouts.example(source)
            if isinstance(source, Node)
            else torch.empty(source, dtype=torch.uint8, device="meta")
            for source, _ in call.inputs
        )
        return [*inputs, *(self.layouts.example(each.node, is_written=True) for each in call.outputs)]

    def _problem(self, call: FormulaCall) -> Problem:
        """A buffer's strides may differ from the example's, so its views must suit one with gaps too."""
        examples, views = self.examples(call), in_this_call(recipe_of(call)[0])
        try:
            for example, own in zip(examples, views, strict=True):
                viewed(_with_gaps(example.shape), own)
        except (RuntimeError, ValueError):
            raise InputError("it takes a slice across several axes of a tensor") from None
        specs = [LIBRARIES[Tensor].spec(each) for each in map(viewed, examples, views)]
        site = call.site
        return self.registry.prepare(
            site.problem(dict(zip(site.given, specs, strict=False)), specs[len(site.given) :])
        )

    @cached_property
    def estimate(self) -> float:
        """How many microseconds ckgen's plans should take."""
        return sum(self.registry.estimate(self.registry.way(problem)) for problem in self.problems)

    def instances(self) -> list[Instance]:
        """The instances to compile. It raises an UnsupportedProblem if the registry lacks one."""
        tasks = [task for problem in self.problems for task in self.registry.tasks(problem)[0]]
        return [task.instance for task in tasks if self.registry.compiles]


def _with_gaps(shape: Sequence[int]) -> Tensor:
    return torch.empty([length + 1 for length in shape], device="meta")[tuple(map(slice, shape))]
