"""liger-kernel's and quack-kernels' operators, through the functions behind their autograd layers."""

from collections.abc import Callable
from importlib import import_module

import torch

from ckgen.library.cross_entropy import Loss
from ckgen.problems.problem import Problem
from ckgen.tensors.aliases import Results
from ckgen.tensors.specs import TensorSpec
from ckgen.timing.peers.forms import Form, Tensors

_NEEDED = {  # the optional inputs without which the libraries' functions are not called
    "layernorm": {"gamma", "beta"},
    "groupnorm": {"gamma", "beta"},
    "rmsnorm": {"gamma"},
    "layernorm_backward": {"gamma", "dgamma"},
    "rmsnorm_backward": {"gamma", "dgamma"},
}


def _simple(problem: Problem) -> bool:
    """Whether it is the usual call: row-major tensors, all weights, and nothing blended or fused after."""
    full = [problem.tensors[o.name] for o in problem.operands if o.spans == "all"]
    space = problem.space
    return (
        all(spec == TensorSpec(spec.shape, full[0].dtype) for spec in full)
        and _NEEDED.get(problem.op, set()) <= problem.tensors.keys()
        and (not problem.epilogue or problem.op == "gated")
        and (problem.scalars.get("alpha", 1), problem.scalars.get("beta", 0)) == (1, 0)
        and (space.split[0] == 1 if space.split else space.reduced in ((), (len(space.shape) - 1,)))
    )


def _variant(problem: Problem) -> str:
    words = (
        problem.op,
        problem.functor,
        problem.epilogue,
        "residual" if "residual" in problem.tensors else None,
    )
    return " ".join(filter(None, words))


def _as_rows(t: Tensors) -> Tensors:
    full = ("x", "y", "dy", "residual", "up", "logits")
    return {name: v.view(-1, v.shape[-1]) if name in full else v.reshape(-1) for name, v in t.items()}


def _named(names: str, results: Results) -> Tensors:
    return dict(zip(names.split(), results, strict=False))


def liger_form(problem: Problem) -> Form | None:
    if not _simple(problem):
        return None
    if isinstance(problem.operator.options, Loss):
        return _liger_cross_entropy(problem)
    swiglu, geglu = (import_module(f"liger_kernel.ops.{name}") for name in ("swiglu", "geglu"))
    layer, rms, added, group, soft, settings = (
        import_module(f"liger_kernel.ops.{name}")
        for name in ("layer_norm", "rms_norm", "fused_add_rms_norm", "group_norm", "softmax", "utils")
    )
    eps = problem.scalars.get("eps")
    shape = problem.space.shape
    split = problem.space.split
    in_f32 = "gemma"  # liger's name for it

    def rms_backward(t: Tensors) -> Tensors:
        launch = rms._str_to_casting_mode[in_f32], *settings.calculate_settings(shape[-1]), False, None
        return _named(
            "dx dgamma", rms.rms_norm_backward(t["dy"], t["x"], t["gamma"], t["inv_std"], 0.0, *launch)
        )

    if problem.op == "groupnorm" and split:
        forward = group.group_norm_forward
        counts = (shape[1], split[1])
        return Form(lambda t: _named("y", forward(t["x"], *counts, t["gamma"], t["beta"], eps)))
    runs: dict[str, Callable[[Tensors], Tensors]] = {
        "layernorm": lambda t: _named("y", layer.layer_norm_forward(t["x"], t["gamma"], t["beta"], eps)),
        "rmsnorm": lambda t: _named("y", rms.rms_norm_forward(t["x"], t["gamma"], eps, 0.0, in_f32, None)),
        "rmsnorm residual": lambda t: _named(
            "y sum", added.fused_add_rms_norm_forward(t["x"], t["residual"], t["gamma"], eps, 0.0, in_f32)
        ),
        "rmsnorm offset": lambda t: _named(
            "y", rms.rms_norm_forward(t["x"], t["gamma"], eps, problem.scalars["gamma_offset"], in_f32, None)
        ),
        "gated halves silu": lambda t: {"y": swiglu.swiglu_fused_gate_up_forward(t["x"])[-1]},
        "gated apart silu": lambda t: {"y": swiglu.swiglu_forward(t["x"], t["up"])[-1]},
        "gated apart fast_gelu": lambda t: {"y": geglu.geglu_forward(t["x"], t["up"])[-1]},
        "softmax": lambda t: _named("y", soft._softmax_forward(t["x"])),
        "layernorm_backward": lambda t: _named(
            "dx dgamma dbeta",
            layer.layer_norm_backward(t["dy"], t["x"], t["gamma"], t["gamma"], t["mean"], t["inv_std"]),
        ),
        "rmsnorm_backward": rms_backward,
        "softmax_backward": lambda t: {
            "dx": soft._softmax_backward(t["dy"], t["y"], *settings.calculate_settings(shape[-1]), False)
        },
    }
    return Form(runs[_variant(problem)], _as_rows) if _variant(problem) in runs else None


def _liger_cross_entropy(problem: Problem) -> Form:
    """Liger's function waits for the device, which no graph can do, so this launches its kernel."""
    module = import_module("liger_kernel.ops.cross_entropy")
    scalars = problem.scalars
    classes = problem.space.shape[-1]
    has_gradient = "d_logits" in problem.tensors
    settings = {
        **dict.fromkeys(("weight_ptr", "z_loss_ptr", "token_accuracy_ptr", "predicted_tokens_ptr")),
        **dict.fromkeys(("token_accuracy_stride", "predicted_tokens_stride", "weight_sum"), 0),
        **dict.fromkeys(("Y_stride", "loss_stride", "n_non_ignore", "sum_non_ignore_weight"), 1),
        **dict.fromkeys(("X_stride", "n_cols"), classes),
        **dict.fromkeys(
            ("RETURN_Z_LOSS", "RETURN_TOKEN_ACCURACY", "RETURN_PREDICTED_TOKENS", "HAS_WEIGHT"), False
        ),
        "ignore_index": int(scalars["ignore_index"]),
        "lse_square_scale": scalars["z_loss"],
        "label_smoothing": scalars.get("label_smoothing", 0.0),
        "softcap": scalars.get("soft_cap"),
        "reduction": "none",
        "BLOCK_SIZE": min(module.MAX_FUSED_SIZE, 1 << (classes - 1).bit_length()),
        "HAS_SOFTCAPPING": "soft_cap" in scalars,
        "HAS_GRADIENTS": has_gradient,
        "num_warps": 16 if module.is_hip() else 32,
    }

    def run(t: Tensors) -> Tensors:
        loss = torch.zeros_like(t["target"], dtype=torch.float32)
        kernel = module.liger_cross_entropy_kernel[(len(loss),)]
        kernel(X_ptr=t["logits"], Y_ptr=t["target"], loss_ptr=loss, **settings)
        return {"loss": loss, "d_logits": t["logits"]}

    def prepare(t: Tensors) -> Tensors:
        """The gradient overwrites the logits."""
        return _as_rows(t | {"logits": t["logits"].clone()} if has_gradient else t)

    return Form(run, prepare)


def quack_form(problem: Problem) -> Form | None:
    if not _simple(problem):
        return None
    norm = import_module("quack.rmsnorm")
    soft = import_module("quack.softmax")
    eps = problem.scalars.get("eps")
    if _variant(problem) == "layernorm":  # it takes its weights in f32 only
        return Form(
            lambda t: {"y": norm.layernorm_fwd(t["x"], t["gamma"], t["beta"], eps)},
            lambda t: _as_rows(t) | {"gamma": t["gamma"].float(), "beta": t["beta"].float()},
        )
    runs: dict[str, Callable[[Tensors], Tensors]] = {
        "rmsnorm": lambda t: _named("y", norm.rmsnorm_fwd(t["x"], t["gamma"], eps=eps)),
        "rmsnorm residual": lambda t: _named(
            "y sum", norm.rmsnorm_fwd(t["x"], t["gamma"], residual=t["residual"], eps=eps)
        ),
        "softmax": lambda t: {"y": soft.softmax_fwd(t["x"])},
        "rmsnorm_backward": lambda t: _named(
            "dx dgamma", norm.rmsnorm_bwd(t["x"], t["gamma"], t["dy"], t["inv_std"])
        ),
        "softmax_backward": lambda t: {"dx": soft.softmax_bwd(t["dy"], t["y"])},
    }
    return Form(runs[_variant(problem)], _as_rows) if _variant(problem) in runs else None
