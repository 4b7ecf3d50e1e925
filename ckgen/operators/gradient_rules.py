"""How the shipped backward operators give the gradients of their forward ones."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from ckgen.tensors.aliases import Tensor

Tensors = Mapping[str, Tensor]  # by operand
Call = Callable[..., Any]  # `ckgen.call`


class Step(NamedTuple):
    """A call that was made."""

    op: str
    tensors: Tensors
    keywords: Mapping[str, Any]
    needed: Collection[str]  # the inputs whose gradients are wanted

    def passed(self, *names: str) -> dict[str, Any]:
        """Those of these tensors and keywords that it has."""
        known = {**self.keywords, **self.tensors}
        return {name: known[name] for name in names if known.get(name) is not None}


ByReference = Callable[[Step, Tensors], Tensors]  # gives gradients from the outputs', slowly


class Rule(NamedTuple):
    reads: Callable[[Step], tuple[str, ...] | None]  # the tensors to save; None where the rule does not serve
    gradients: Callable[[Step, Tensors, Call, ByReference], Tensors]  # it is given the outputs' gradients
    asks: Mapping[str, Any] = {}  # the keywords under which the call gives what the rule reads


_AXES = ("dims", "groups", "channel_dim", "channel_dims", "compute_dtype")
_WEIGHTS = ("gamma", "beta")
_BATCH_WEIGHTS = ("scale", "bias")


def _norm_reads(step: Step) -> tuple[str, ...] | None:
    weight, bias = _BATCH_WEIGHTS if step.op.startswith("batch") else _WEIGHTS
    tensors = step.tensors
    has_epilogue = "epilogue" in step.keywords
    if "inv_std" not in tensors or (has_epilogue and step.op != "groupnorm"):
        return None
    if bias in step.needed and (weight not in tensors or tensors[bias].shape != tensors[weight].shape):
        return None
    return "sum" if "sum" in tensors else "x", weight, "mean", "inv_std", *[bias] * has_epilogue


def _norm(step: Step, seeds: Tensors, call: Call, by_reference: ByReference) -> Tensors:
    x = step.tensors["sum" if "sum" in step.tensors else "x"]
    found = _norm_backward(step, x, seeds["y"], call) if "y" in seeds else {}
    terms = [found.get("x"), seeds.get("sum")]
    if statistics := {name: seeds[name] for name in ("mean", "inv_std") if name in seeds}:
        plain = Step(step.op, {"x": x}, step.passed(*_AXES, "eps", "save_stats"), ["x"])
        terms.append(by_reference(plain, statistics)["x"])
    first, *others = (term for term in terms if term is not None)
    return {**found, **dict.fromkeys(("x", "residual"), sum(others, first))}


def _norm_backward(step: Step, x: Tensor, dy: Tensor, call: Call) -> Tensors:
    is_batch = step.op.startswith("batch")
    weights = _BATCH_WEIGHTS if is_batch else _WEIGHTS
    arguments = step.passed(*_AXES, *weights, "mean", "inv_std", "epilogue")
    if offset := step.keywords.get("gamma_offset"):
        wide = step.tensors["inv_std"].dtype
        arguments["gamma"] = call("power", arguments["gamma"], alpha=offset, gamma=1.0, out_dtype=wide)
    if not is_batch:  # whose dx is made from its weight gradients
        arguments["weight_gradients"] = any(name in step.needed for name in weights)
    op = step.op.removesuffix("_train")
    results = call(f"{op}_backward", dy=dy, x=x, out_dtype=x.dtype, **arguments)
    return dict(zip(("x", *weights), results if type(results) is tuple else [results], strict=False))


def _given_statistics_reads(step: Step) -> tuple[str, ...] | None:
    tensors = step.tensors
    shape = tensors["mean"].shape
    if any(tensors[name].shape != shape for name in ("variance", *_BATCH_WEIGHTS) if name in tensors):
        return None
    if "epilogue" in step.keywords or "mean" in step.needed or "variance" in step.needed:
        return None
    sums_weights = any(name in step.needed for name in _BATCH_WEIGHTS)
    if sums_weights and len(shape) != 1:
        return None
    return "mean", "variance", "scale", *["x"] * sums_weights


def _given_statistics(step: Step, seeds: Tensors, call: Call, by_reference: ByReference) -> Tensors:
    """The sums are those of training."""
    shared = step.passed(*_AXES, "scale")
    mean, variance, eps = step.passed("mean", "variance", "eps").values()
    sums = ()
    if "x" in step.tensors:
        wide = "f64" if variance.itemsize == 8 else "f32"
        inv_std = call("power", variance, alpha=eps, gamma=-0.5, out_dtype=wide)
        sums = call("batchnorm_backward", seeds["y"], step.tensors["x"], mean, inv_std, **shared)[1:]
    dx = call("batchnorm_infer", seeds["y"], mean * 0, variance, eps=eps, **shared)
    return dict(zip(("x", *_BATCH_WEIGHTS), (dx, *sums), strict=False))


def _softmax_reads(step: Step) -> tuple[str, ...] | None:
    return ("y",) if step.keywords.get("alpha", 1) == 1 and not step.keywords.get("beta") else None


def _softmax(step: Step, seeds: Tensors, call: Call, by_reference: ByReference) -> Tensors:
    return {"x": call(f"{step.op}_backward", dy=seeds["y"], **step.passed("y", *_AXES))}


NORM = Rule(_norm_reads, _norm, {"save_stats": True})
GIVEN_STATISTICS = Rule(_given_statistics_reads, _given_statistics)
SOFTMAX = Rule(_softmax_reads, _softmax)
