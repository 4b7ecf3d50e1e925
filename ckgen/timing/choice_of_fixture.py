"""Which kind of fixture a problem gets."""

from importlib.util import find_spec

from ckgen.backends import resolve
from ckgen.problems.problem import Problem
from ckgen.tensors.library import CPU, CUDA, ROCM
from ckgen.timing.fixture import MOST_SETS, Fixture, device_name


def torch_reaches(target: str) -> bool:
    """Whether PyTorch is installed, and has the target's device."""
    if not find_spec("torch"):
        return False
    import torch

    place = resolve(target)[0].dlpack_device
    return place == CPU or (torch.cuda.is_available() and place == (ROCM if torch.version.hip else CUDA))


def fixture_for(problem: Problem, target: str, most_sets: int = MOST_SETS) -> Fixture:
    """PyTorch's where it can hold the tensors, since it makes and checks large ones far sooner."""
    device_name(target)
    if all(spec.span[0] == 0 for spec in problem.tensors.values()) and torch_reaches(target):
        from ckgen.timing.torch_fixture import TorchFixture

        return TorchFixture(problem, target, most_sets)
    return Fixture(problem, target, most_sets)
