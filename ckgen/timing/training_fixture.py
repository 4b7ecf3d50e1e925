"""A fixture for a problem and its gradient together, as autograd runs them."""

from functools import cached_property, partial

import torch

from ckgen.problems.problem import Problem
from ckgen.problems.tolerances import Bound
from ckgen.timing.peers.forms import Form, Tensors
from ckgen.timing.torch_fixture import TorchFixture
from ckgen.torch.references import reference_of

_CANCELLED = 1e-10  # of the largest result's norm


class TrainingFixture(TorchFixture):
    """The outputs' tensors hold their gradients, and the results to check are the inputs' gradients."""

    def __init__(self, problem: Problem, target: str, most_sets: int) -> None:
        super().__init__(problem, target, most_sets)
        self.inputs = [operand.name for operand in self.read]
        self.read, self.written = list(problem.operands), []
        # Each input is read twice, and has its gradient written. Each output has its gradient read.
        self.bytes = 2 * self.bytes + sum(problem.tensors[name].distinct_bytes for name in self.inputs)

    def as_timed(self, form: Form) -> Form:
        @torch.enable_grad()
        def run(tensors: Tensors) -> Tensors:
            leaves = {name: tensors[name].detach().requires_grad_() for name in self.inputs}
            results = form.run(form.prepare(tensors | leaves))
            seeds = [tensors[name].view_as(result) for name, result in results.items()]
            gradients = torch.autograd.grad(list(results.values()), list(leaves.values()), seeds)
            return dict(zip(leaves, gradients, strict=True)) | {n: r.detach() for n, r in results.items()}

        return Form(run)

    @cached_property
    def expected(self) -> dict[str, Bound]:
        reference = self.as_timed(Form(partial(reference_of, self.problem, dtype=torch.float64)))
        right = reference.run({name: tensor.double() for name, tensor in self.sets[0].items()})
        # A gradient that cancels, as that of a row's offset before a norm does, has no digits to compare.
        sizes = {name: float(value.nan_to_num(0, 0, 0).norm()) for name, value in right.items()}
        least = _CANCELLED * max(sizes.values())
        return {name: Bound(value, 0) for name, value in right.items() if sizes[name] >= least}
