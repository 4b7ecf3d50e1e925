"""ckgen generates, builds and runs memory-bound GPU kernels."""

from importlib import import_module

from ckgen.calls.dispatch import call
from ckgen.calls.formula_function import formula
from ckgen.calls.gradients import backward
from ckgen.calls.registries import use, warm
from ckgen.errors import CkgenError, UnsupportedProblem
from ckgen.kernels import walks  # noqa: F401
from ckgen.kernels.instances import Instance, instance
from ckgen.launch.plans import Plan
from ckgen.launch.prepared import launch_count
from ckgen.library.batch_norm import batchnorm_backward, batchnorm_infer, batchnorm_train
from ckgen.library.cross_entropy import cross_entropy
from ckgen.library.elementwise import elementwise, permute
from ckgen.library.gated import gated
from ckgen.library.group_norm import groupnorm, groupnorm_backward
from ckgen.library.layer_norms import layernorm, layernorm_backward, rmsnorm, rmsnorm_backward
from ckgen.library.moe_combine import moe_combine
from ckgen.library.moe_sort import moe_sort
from ckgen.library.quantize import quantize
from ckgen.library.reduce import reduce
from ckgen.library.rotary import rotary
from ckgen.library.softmax import log_softmax, log_softmax_backward, softmax, softmax_backward
from ckgen.library.store_kv import store_kv
from ckgen.library.topk_softmax import topk_softmax, topk_softmax_backward
from ckgen.library.windows import column_to_image, image_to_column, pool
from ckgen.operators.functors import functor
from ckgen.problems.problem import Problem, problem
from ckgen.problems.references import reference
from ckgen.selection.registry import Registry
from ckgen.tensors import DeviceArray, from_pointer, to_device
from ckgen.tensors.specs import TensorSpec

__version__ = "0.2.0"

__all__ = [
    "CkgenError",
    "DeviceArray",
    "Instance",
    "Plan",
    "Problem",
    "Registry",
    "TensorSpec",
    "UnsupportedProblem",
    "backward",
    "batchnorm_backward",
    "batchnorm_infer",
    "batchnorm_train",
    "call",
    "column_to_image",
    "cross_entropy",
    "elementwise",
    "formula",
    "from_pointer",
    "functor",
    "gated",
    "groupnorm",
    "groupnorm_backward",
    "image_to_column",
    "instance",
    "launch_count",
    "layernorm",
    "layernorm_backward",
    "log_softmax",
    "log_softmax_backward",
    "moe_combine",
    "moe_sort",
    "permute",
    "pool",
    "problem",
    "quantize",
    "reduce",
    "reference",
    "rmsnorm",
    "rmsnorm_backward",
    "rotary",
    "softmax",
    "softmax_backward",
    "store_kv",
    "to_device",
    "topk_softmax",
    "topk_softmax_backward",
    "use",
    "warm",
]


def __getattr__(name: str) -> object:
    """Imports `ckgen.extend` and `ckgen.torch`, which take long to load, on first use."""
    if name in ("extend", "torch"):
        return import_module(f"ckgen.{name}")
    raise AttributeError(f"module 'ckgen' has no attribute {name!r}")
