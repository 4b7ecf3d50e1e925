"""Which kind of fixture a problem gets."""

from importlib.util import find_spec

from ckgen.backends import resolve
from ckgen.errors import CkgenError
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


def fixture_for(problem: Problem, target: str, most_sets: int = MOST_SETS, trains: bool = False) -> Fixture:
    """PyTorch's where it can hold the tensors, since it makes and checks large ones far sooner."""
    device_name(target)
    if all(spec.span[0] == 0 for spec in problem.tensors.values()) and torch_reaches(target):
        from ckgen.timing.torch_fixture import TorchFixture
        from ckgen.timing.training_fixture import TrainingFixture

        return (TrainingFixture if trains else TorchFixture)(problem, target, most_sets)
    if trains:
        raise CkgenError(f"timing both ways needs PyTorch with a device for {target}, and no negative stride")
    return Fixture(problem, target, most_sets)
