"""Swaps a model's normalization modules for ckgen's, and says what it did."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.parametrize import is_parametrized

from ckgen.torch.calls import CallError
from ckgen.torch.modules import swapped_class

_KNOWN = (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@dataclass(frozen=True)
class PatchReport:
    """Each mapping is by module name, as in `named_modules()`."""

    swapped: Mapping[str, str]  # the class that it had
    left: Mapping[str, str]  # its class, and why
    unfused: Mapping[str, str]  # the class of a module whose fused path, which skips its norms, is now off

    def __str__(self) -> str:
        lines = [f"ckgen swapped {len(self.swapped)} module(s) and left {len(self.left)}"]
        for verb, entries in (("swapped", self.swapped), ("left", self.left), ("unfused", self.unfused)):
            groups = defaultdict(list)
            for name, text in entries.items():
                groups[text].append(name or "the model itself")
            for text, names in groups.items():
                more = ", ..." if len(names) > 2 else ""
                lines.append(f"  {verb} {len(names)} x {text} ({', '.join(names[:2])}{more})")
        return "\n".join(lines)


def _is_swapped(module: Any) -> bool:
    return hasattr(type(module), "unswapped")


def _is_normalization(module: Any) -> bool:
    """Goes by the names of its classes, so that the report also has those that ckgen does not know."""
    names = [getattr(module, "original_name", ""), *(base.__name__ for base in type(module).__mro__)]
    named = any(word in name for name in names for word in ("Norm", "Softmax"))
    return isinstance(module, _KNOWN) or (named and set(module._modules.keys()) <= {"parametrizations"})


def _why_left(module: Any) -> str | None:
    if _is_swapped(module):
        return "already swapped"
    if isinstance(module, LazyModuleMixin):
        return "it is lazy; run the model once, then patch it"
    if is_parametrized(module):
        return "it is parametrized; patch the model first"
    if hasattr(module, "original_name"):
        return "it is compiled by TorchScript"
    if "forward" in vars(module):
        return "its forward was replaced on the instance"
    if swapped_class(module.__class__) is None:
        from_torch = type(module).__module__.startswith("torch.")
        return "ckgen has no such operator" if from_torch else "it has a forward of its own"
    return None


def _realign(module: Any) -> None:
    """Weights that are mapped from a checkpoint file may start at any byte, where no kernel can read them."""
    for tensor in (*module.parameters(), *module.buffers()):
        if type(tensor) in (torch.Tensor, nn.Parameter) and tensor.data_ptr() % tensor.itemsize:
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = tensor.detach().clone()


def _unfuse(module: Any) -> bool:
    """Turns off an inference path of PyTorch's that would read the norms' weights and never call them."""
    if isinstance(module, nn.TransformerEncoderLayer):
        switch = "activation_relu_or_gelu"  # only the fused path reads it
    elif isinstance(module, nn.TransformerEncoder):
        switch = "use_nested_tensor"
    else:
        return False
    if not getattr(module, switch, False) or not any(map(_is_swapped, module.modules())):
        return False
    setattr(module, switch, False)
    return True


def patch(model: nn.Module) -> PatchReport:
    """Makes the normalization and softmax modules of `model` run ckgen's kernels.

    Only a module's class changes, to a subclass, so its parameters, buffers, hooks and owners stay.
    """
    if not isinstance(model, nn.Module):
        raise CallError(f"patch takes a torch.nn.Module; it was given {model!r:.80}")
    swapped, left = {}, {}
    module: Any
    for name, module in model.named_modules():
        if not _is_normalization(module) or "parametrizations" in name.split("."):
            continue
        if reason := _why_left(module):
            left[name] = f"{type(module).__name__}: {reason}"
        else:
            swapped[name] = type(module).__name__
            module.__class__ = swapped_class(module.__class__)
            _realign(module)
    unfused = {name: type(module).__name__ for name, module in model.named_modules() if _unfuse(module)}
    return PatchReport(swapped, left, unfused)
