"""Swaps a model's normalization modules for ckgen's, and says what it did."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from ckgen.errors import InputError
from ckgen.torch.calls import CallError
from ckgen.torch.modules import install, is_swapped, places_of_forward, remove
from ckgen.torch.policies import Policy, Swap
from ckgen.torch.trials import Trials, way_of
from ckgen.torch.ways import KNOWN, Way


@dataclass(frozen=True)
class PatchReport:
    """Each mapping is by module name, as in `named_modules()`."""

    swapped: Mapping[str, str]  # the class that it had
    left: Mapping[str, str]  # its class, and why

    def __str__(self) -> str:
        lines = [f"ckgen swapped {len(self.swapped)} module(s) and left {len(self.left)}"]
        for verb, entries in (("swapped", self.swapped), ("left", self.left)):
            groups = defaultdict(list)
            for name, text in entries.items():
                groups[text].append(name or "the model itself")
            for text, names in groups.items():
                more = ", ..." if len(names) > 2 else ""
                lines.append(f"  {verb} {len(names)} x {text} ({', '.join(names[:2])}{more})")
        return "\n".join(lines)


def _is_normalization(module: nn.Module) -> bool:
    """It goes by the names of its classes, and holds no other norm and no layer with weights."""
    names = [getattr(module, "original_name", ""), *(base.__name__ for base in type(module).__mro__)]
    if not any(word in name for name in names for word in ("Norm", "Softmax")):
        return False
    held = [child for name, child in module.named_children() if name != "parametrizations"]
    return not any(_is_normalization(child) or [*child.parameters()] for child in held)


def _way(module: nn.Module, trials: Trials) -> Way:
    """Raises InputError, with the reason, if the module must be left."""
    if is_swapped(module):
        raise InputError("already swapped")
    if hasattr(module, "original_name"):
        raise InputError("it is compiled by TorchScript")
    if not places_of_forward(module):
        raise InputError("its forward was replaced on the instance")
    if type(module).forward in KNOWN:
        return "known"
    if isinstance(module, LazyModuleMixin):
        raise InputError("it is lazy; run the model once, then patch it")
    return way_of(module, trials)


def _realign(module: nn.Module) -> None:
    """Weights that are mapped from a checkpoint file may start at any byte, where no kernel can read them."""
    for tensor in (*module.parameters(), *module.buffers()):
        if type(tensor) in (torch.Tensor, nn.Parameter) and tensor.data_ptr() % tensor.itemsize:
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = tensor.detach().clone()


def _check_model(function: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise CallError(f"{function} takes a torch.nn.Module; it was given {model!r:.80}")


def patch(model: nn.Module, strict: bool = False) -> PatchReport:
    """Makes the normalization and softmax modules of `model` run ckgen's kernels.

    Where ckgen cannot serve a call, a module runs its own forward and warns once; with `strict`, it raises.
    `strict` also gives ckgen the small tensors that it would leave to PyTorch on a GPU.
    """
    _check_model("patch", model)
    policy = Policy(strict)
    trials: Trials = {}
    swapped, left = {}, {}
    for name, module in model.named_modules():
        if not _is_normalization(module) or "parametrizations" in name.split("."):
            continue
        try:
            install(module, Swap(_way(module, trials), policy))
        except InputError as error:
            left[name] = f"{type(module).__name__}: {error}"
        else:
            swapped[name] = type(module).__name__
            _realign(module)
    return PatchReport(swapped, left)


def unpatch(model: nn.Module) -> None:
    """Undoes `patch`."""
    _check_model("unpatch", model)
    for module in model.modules():
        remove(module)
        if switch := vars(module).pop("_ckgen_unfused", None):  # A pickle of ckgen 0.1 has a fast path off.
            setattr(module, *switch)
