"""torch.nn.functional's forms, `fuse`, `patch` and the back end's report. See docs/pytorch.md."""

from ckgen.torch.backend.report import Region, regions
from ckgen.torch.functional import (
    batch_norm,
    cross_entropy,
    group_norm,
    instance_norm,
    layer_norm,
    log_softmax,
    rms_norm,
    softmax,
)
from ckgen.torch.fusing.guarding import fuse
from ckgen.torch.patching import PatchReport, patch, unpatch

__all__ = [
    "PatchReport",
    "Region",
    "batch_norm",
    "cross_entropy",
    "fuse",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "log_softmax",
    "patch",
    "regions",
    "rms_norm",
    "softmax",
    "unpatch",
]
