"""`fuse` of every operator that the translator takes, on PyTorch's own samples and on a grid of edges."""

import warnings
from functools import cache
from itertools import islice
from zlib import crc32

import pytest
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ckgen.torch import fuse
from ckgen.torch.fusing.refusals import Untranslatable

TAKEN = """
    __radd__ __rdiv__ __rmod__ __rmul__ __rpow__ __rsub__ abs acos acosh add addcdiv addcmul all amax amin
    aminmax any argmax argmin asin asinh atan atanh bfloat16 bitwise_and bitwise_not bitwise_or bitwise_xor
    bool broadcast_to byte cat ceil char chunk clamp clamp_max clamp_min clone contiguous cos cosh
    count_nonzero deg2rad diff dist div.floor_rounding div.no_rounding_mode div.trunc_rounding dot double eq
    erf erfc exp exp2 expand expm1 fill flatten float float_power floor floor_divide fmax fmin fmod frac
    full_like ge gt half heaviside int isclose isfinite isinf isnan isneginf isposinf kron le lerp
    linalg.vector_norm log log10 log1p log2 log_softmax log_softmax.with_dtype logaddexp logaddexp2
    logical_and logical_not logical_or logical_xor logit logsumexp long lt masked_fill max.binary
    max.reduction_no_dim max.reduction_with_dim maximum mean min.binary min.reduction_no_dim
    min.reduction_with_dim minimum movedim mul nan_to_num nanmean nansum native_layer_norm ne neg norm
    norm.fro norm.inf ones_like outer permute pow prod rad2deg reciprocal remainder reshape round rsqrt rsub
    select sgn sigmoid sign sin sinc sinh slice softmax softmax.with_dtype special.entr special.ndtr
    special.xlog1py split split_with_sizes sqrt square squeeze stack std std.unbiased std_mean sub sum
    sum_to_size t tan tanh transpose trapezoid true_divide trunc unbind unflatten unsqueeze var var.unbiased
    var_mean view where xlogy zeros_like
""".split()  # noqa: SIM905
TAKEN += [
    f"nn.functional.{name}"
    for name in """
        batch_norm binary_cross_entropy binary_cross_entropy_with_logits celu cosine_embedding_loss
        cosine_similarity elu gelu glu group_norm hardshrink hardsigmoid hardswish hardtanh
        hinge_embedding_loss huber_loss instance_norm kl_div l1_loss layer_norm leaky_relu logsigmoid
        margin_ranking_loss mish mse_loss multilabel_soft_margin_loss normalize pairwise_distance
        poisson_nll_loss prelu relu relu6 rms_norm selu silu smooth_l1_loss soft_margin_loss softmin
        softplus softshrink softsign tanhshrink threshold
    """.split()  # noqa: SIM905
]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
INF = float("inf")
REAL_EDGES = {
    "zeros": [0.0],
    "constant": [0.75],
    "ties": [0.0, 1.0],
    "bounds": [-3, -1, -0.5, 0, 0.5, 1, 2, 3, 6, 20],
    "large": [-1e4, -100, -30, 30, 100, 1e4, 3e9],
    "infinities": [-INF, INF, -2, -1, 0, 0.5, 1, 3],
    "nan": [float("nan"), INF, -1, 0, 0.5],
    "masked": [-INF, 0.5, 2],
}
INTEGER_EDGES = {"small": [-7, -2, -1, 1, 2, 3, 5], "large": [-(2**31) + 1, -300, 255, 123456789, 2**31 - 1]}
# Eager's own outcome here depends on the device, or on the order in which it takes its steps.
UNSETTLED = {
    **{(name, "nan"): {"gradients"} for name in TAKEN},
    **{("prod", case): {"gradients"} for case in ("infinities", "masked")},
    **{("nn.functional.soft_margin_loss", case): {"gradients"} for case in ("large", "infinities", "masked")},
    **{("nn.functional.smooth_l1_loss", case): {"gradients"} for case in ("infinities", "masked")},
    ("nn.functional.instance_norm", "large"): {"gradients"},
}
# So does whether a value that is not finite is a NaN or an infinity, in a gradient or in these.
FOLDED = ("nn.functional.batch_norm", "nn.functional.instance_norm")
# What an operator that is taken may still be refused for.
REFUSALS = "constant power|values to Python|dependent"


@cache
def operators():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db

    return {".".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db}


def outcome(function, arguments):
    """Its results, the gradients of a weighted sum of those, and its arguments afterwards."""
    args, kwargs = tree_map_only(
        Tensor, lambda t: t.detach().clone().requires_grad_(t.requires_grad), arguments
    )
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
    results = [each for each in tree_leaves(function(*args, **kwargs)) if isinstance(each, Tensor)]
    varying = [each for each in results if each.requires_grad]
    seeds = [(torch.arange(each.numel()) % 5 / 4 - 0.4).view(each.shape).to(each) for each in varying]
    leaves = [each for each in tensors if each.requires_grad]
    gradients = torch.autograd.grad(varying, leaves, seeds, materialize_grads=True) if varying else ()
    return {"results": results, "gradients": gradients, "arguments": tensors}


def is_near(found, right, tolerance):
    if not right.is_floating_point():
        return found == right
    found, right = found.double(), right.double()
    scale = right.nan_to_num(0, 0, 0).abs().clamp(max=1).max().item() if right.numel() else 0
    return torch.isclose(found, right, rtol=tolerance, atol=tolerance * max(0.1, scale), equal_nan=True)


def assert_as_eager(fused, name, arguments, dtype, case):
    """Each element must be near eager's in the same type, or else near eager's in f64."""
    function = operators()[name].op
    try:
        right = outcome(function, arguments)
        if DEVICE != "cpu" and not dtype.is_floating_point:  # Only the CPU refuses a division by zero.
            outcome(function, tree_map_only(Tensor, Tensor.cpu, arguments))
    except (RuntimeError, ValueError):  # These values are outside the operator's domain.
        return
    found = outcome(fused, arguments)
    widened = tree_map_only(Tensor, lambda t: t.double() if t.is_floating_point() else t, arguments)
    exact = right if "dtype" in arguments[1] else outcome(function, widened)
    for kind in right.keys() - UNSETTLED.get((name, case), set()):
        for ours, theirs, wide in zip(found[kind], right[kind], exact[kind], strict=True):
            facts = [(each.shape, each.dtype, each.requires_grad) for each in (ours, theirs)]
            assert facts[0] == facts[1], f"{case}, {kind}"
            tolerance = 2e-2 if torch.bfloat16 in (dtype, ours.dtype) or ours.dtype == torch.half else 1e-4
            is_wrong = ~(is_near(ours, theirs, tolerance) | is_near(ours, wide.to(ours.dtype), tolerance))
            if kind == "gradients" or name in FOLDED:
                is_wrong &= ours.isfinite() | theirs.isfinite()
            shown = [
                each[is_wrong][:4].tolist()
                for each in (ours, theirs, *right["arguments"])
                if each.shape == ours.shape
            ]
            assert not is_wrong.any(), f"{case}, {kind}: ours, eager's and the arguments are {shown}"


def at_edges(arguments, values, dtype):
    generator = torch.Generator().manual_seed(0)

    def drawn(tensor):
        if tensor.dtype != dtype:
            return tensor
        places = torch.randint(len(values), tensor.shape, generator=generator)
        return torch.tensor(values)[places].to(tensor).requires_grad_(tensor.requires_grad)

    return tree_map_only(Tensor, drawn, arguments)


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.int32, torch.uint8, torch.bool], ids=str
)
@pytest.mark.parametrize("name", TAKEN)
@pytest.mark.sampled(37, start=29)
def test_values_and_gradients(name, dtype, full):
    op = operators()[name]
    if not op.supports_dtype(dtype, DEVICE):
        assert any(op.supports_dtype(other, DEVICE) for other in (torch.float32, torch.bool))
        return
    varies = (
        op.supports_autograd and dtype in op.supported_backward_dtypes(DEVICE) and dtype.is_floating_point
    )
    torch.manual_seed(0)
    samples = [
        ((s.input, *s.args), s.kwargs)
        for s in islice(op.sample_inputs(DEVICE, dtype, requires_grad=varies), 60)
    ]
    largest = max(samples, key=lambda sample: min(500, tree_leaves(sample)[0].numel()))
    step = -(-len(samples) // (5 if full and dtype == torch.float32 else 1))
    cases = [(f"sample {n}", samples[n]) for n in range(crc32(name.encode()) % step, len(samples), step)]
    edges = REAL_EDGES if dtype.is_floating_point else INTEGER_EDGES
    if name in ("byte", "char", "int", "long") and dtype.is_floating_point:
        edges = {
            "wrapping": [-300.5, -1, -0.5, 2.5, 300, 2e9]
        }  # Further out, PyTorch's result depends on the device.
    cases += [(key, at_edges(largest, values, dtype)) for key, values in edges.items()]
    fused = fuse(op.op)
    for case, arguments in cases:
        try:
            assert_as_eager(fused, name, arguments, dtype, case)
        except Untranslatable as error:
            assert not dtype.is_floating_point or case.startswith("sample")
            assert any(reason in str(error) for reason in REFUSALS.split("|")), error
