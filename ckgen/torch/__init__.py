"""ckgen under PyTorch: functions with gradients, and `patch` for whole models. See docs/pytorch.md."""

from ckgen.torch.functional import batch_norm, group_norm, layer_norm, log_softmax, rms_norm, softmax
from ckgen.torch.patching import PatchReport, patch

__all__ = [
    "PatchReport",
    "batch_norm",
    "group_norm",
    "layer_norm",
    "log_softmax",
    "patch",
    "rms_norm",
    "softmax",
]
