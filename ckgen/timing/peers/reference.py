"""The reference in PyTorch: a problem's form, and the arithmetic that its tolerance is computed in."""

import torch

from ckgen.problems.problem import Problem
from ckgen.problems.references import Arithmetic
from ckgen.timing.peers import backward as torch_backward
from ckgen.timing.peers import forward as torch_forward
from ckgen.timing.peers.forms import Form
from ckgen.timing.peers.functors import formula

TORCH = Arithmetic(torch, formula)
_FORMS = torch_forward.FORMS | torch_backward.FORMS


def form_of(problem: Problem) -> Form | None:
    """None if PyTorch has no form of the problem."""
    return _FORMS[problem.op](problem) if problem.op in _FORMS else None
