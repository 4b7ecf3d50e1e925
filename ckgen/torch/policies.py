"""Chooses, at each call of a patched module, between ckgen and the module's own forward."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ckgen.errors import CkgenError
from ckgen.tensors.torch_private import constant_to_dynamo, is_jit_tracing
from ckgen.torch.calls import CallError
from ckgen.torch.fusing.guarding import Function
from ckgen.torch.ways import KNOWN, Redirect, Way, translated

# Under this many elements a GPU waits for the host, where one of PyTorch's kernels costs less than ckgen's.
LEAST_ELEMENTS = 1 << 22
LEAST_ELEMENTS_WITH_AUTOGRAD = 1 << 24

_PLAIN = (Tensor, nn.Parameter)


@constant_to_dynamo
def _is_exporting() -> bool:
    """A tracer must run this and not read it: PyTorch 2.11's takes `is_exporting()` to be always true."""
    return torch.compiler.is_exporting()


def is_left_to_the_compiler() -> bool:
    """It reads nothing of the module, since a compiled call checks again all that was read."""
    return torch.compiler.is_compiling() and not _is_exporting()


@dataclass(eq=False)
class Policy:
    """The modules of one `patch` share it, so that a model warns once for each reason."""

    strict: bool = False
    warned: set[str] = field(default_factory=set)

    def decline(self, reason: str) -> None:
        if self.strict:
            raise CallError(f"ckgen cannot serve this call of a patched module, and strict is set: {reason}")
        if reason not in self.warned:
            self.warned.add(reason)
            warnings.warn(f"a module that ckgen patched runs its own forward: {reason}", stacklevel=2)

    @constant_to_dynamo
    def decline_export(self) -> None:
        """A tracer runs this too, so that it can warn."""
        self.decline("it is being exported, and the program should not need ckgen")

    def attempt(
        self, ours: Function, theirs: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """A call that PyTorch refuses too raises PyTorch's error."""
        reason = _obstacle(args, kwargs)
        if reason is None:
            try:
                return ours(*args, **kwargs)
            except (CkgenError, RuntimeError) as error:
                if self.strict:
                    raise
                reason = str(error)
        if self.strict:
            self.decline(reason)
        result = theirs(*args, **kwargs)
        self.decline(reason)
        return result


def _obstacle(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    for each in (*args, *kwargs.values()):
        if type(each) not in _PLAIN and hasattr(each, "__torch_function__"):
            shards = sys.modules.get("torch.distributed.tensor")
            if not shards or type(each) is not shards.DTensor:
                return f"it was given a {type(each).__name__}"
    return None


@dataclass(frozen=True)
class Swap:
    way: Way
    policy: Policy

    def run(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        own = type(module).forward
        if torch.compiler.is_compiling():
            self.policy.decline_export()
        elif is_jit_tracing():
            self.policy.decline("it is being traced, and the program should not need ckgen")
        elif args and self._is_too_small(module, args[0]):
            pass
        elif self.way == "translated":
            return self.policy.attempt(translated(own), own, (module, *args), kwargs)
        elif own in KNOWN:
            return self.policy.attempt(KNOWN[own], own, (module, *args), kwargs)
        else:
            with Redirect(self.policy.attempt):
                return own(module, *args, **kwargs)
        return own(module, *args, **kwargs)

    def _is_too_small(self, module: nn.Module, x: torch.Tensor) -> bool:
        """A forward that is written out launches many kernels, so ckgen loses to it only through autograd."""
        if self.policy.strict or type(x) is not Tensor or not x.is_cuda:
            return False
        if self.way == "translated":
            return x.numel() < LEAST_ELEMENTS and _needs_gradient(module, x)
        if x.numel() < LEAST_ELEMENTS:
            return True
        return x.numel() < LEAST_ELEMENTS_WITH_AUTOGRAD and _needs_gradient(module, x)


def _needs_gradient(module: nn.Module, x: Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in (x, *module.parameters()))
