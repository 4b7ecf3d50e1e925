"""What the normalizations share: their operands, the text of their gradients, and their weight sums."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

from ckgen.calls.gradients import Forward, Tensors, derived_gradients, forward_of
from ckgen.library.elementwise import elementwise
from ckgen.library.functions import X, function
from ckgen.operators.maths import Maths, SpaceOf
from ckgen.operators.operand import Operand, present
from ckgen.operators.operator import GradientRule
from ckgen.operators.space import Space, axes_of
from ckgen.tensors.aliases import Activation, Axes, Results, StreamLike, Tensor
from ckgen.tensors.arguments import dtype_of, shape_of
from ckgen.tensors.specs import TensorSpec

MEANS = (-0.5, 0.5)  # the domains of given statistics
VARIANCES = (0.5, 2.0)

GAMMA = Operand("gamma", "weights", fill=1.0)
BETA = Operand("beta", "weights", fill=0.0)
MEAN = Operand("mean", "kept", output=True, role="stats", default="wide", when="save_stats")
INV_STD = Operand("inv_std", "kept", output=True, role="stats", default="wide", when="save_stats")

DY = Operand("dy")
DX = Operand("dx", output=True)
GIVEN_MEAN = Operand("mean", "kept", default="wide", domain=MEANS)
GIVEN_INV_STD = Operand("inv_std", "kept", default="wide", domain=(0.5, 1.0))
_DGAMMA = Operand("dgamma", "weights", output=True, default="gamma", when="weight_gradients", like="gamma")
_DBETA = replace(_DGAMMA, name="dbeta", role="dbeta", field="dbeta", default="dgamma")

AXES = ("dims", "groups", "channel_dim", "channel_dims", "compute_dtype")  # the settings that gradients share
STANDARDIZED = """
    mean = _pivot(h) + _offset(h)
    inv_std = rsqrt(var(h) + eps)
    normalized = centred(h) * inv_std
"""


def layer_space(x: TensorSpec, dims: Axes) -> Space:
    axes = axes_of("dims", dims, x)
    return Space(x.shape, reduced=axes, weights=axes, any_order=True)


def _terms(is_centred: bool, has_epilogue: bool) -> str:
    """The normalized input, and the gradient g before the epilogue."""
    return f"""
        normalized = {"(x - mean)" if is_centred else "x"} * inv_std
        g = {"dy * slope(normalized * gamma + beta)" if has_epilogue else "dy"}
    """


def backward_maths(space: SpaceOf, is_centred: bool = True, has_epilogue: bool = False) -> Maths:
    """The gradients of a norm whose weights vary along a row. They use the statistics as given."""
    weights = (replace(operand, early=True) for operand in present(GAMMA, has_epilogue and BETA))
    operands = present(
        DY, X, is_centred and GIVEN_MEAN, GIVEN_INV_STD, *weights, DX, _DGAMMA, is_centred and _DBETA
    )
    text = f"""
        {_terms(is_centred, has_epilogue)}
        weighted = g * gamma
        centred = {"weighted - mean(weighted)" if is_centred else "weighted"}
        dx = (centred - normalized * mean(weighted * normalized)) * inv_std
        dgamma = g * normalized
        dbeta = g
        dgamma_magnitude = abs(dgamma)
        dbeta_magnitude = abs(dbeta)
    """
    return Maths(
        operands, text, space, declared={"backward": True, "weight_sums": "weight_gradient", "state_size": 2}
    )


_WEIGHT_GRADIENT = Maths(
    (
        *(DY, X),
        replace(GIVEN_INV_STD, spans="weights", early=True),
        replace(GIVEN_MEAN, spans="weights", early=True, fill=0.0),
        Operand("gamma", "kept", fill=1.0, when="epilogue"),
        Operand("beta", "kept", fill=0.0, when="epilogue"),
        Operand("dgamma", "kept", output=True, default="gamma"),
        Operand("dbeta", "kept", output=True, default="dgamma", when="with_beta"),
    ),
    f"""
        {_terms(is_centred=True, has_epilogue=True)}
        dgamma = sum(g * normalized)
        dbeta = sum(g)
        dgamma_magnitude = sum(abs(g * normalized))
        dbeta_magnitude = sum(abs(g))
    """,
    lambda x, dims: replace(layer_space(x, dims), keepdims=True),
    declared={"backward": True},
)


@function(_WEIGHT_GRADIENT)
def weight_gradient(
    dy: Tensor,
    x: Tensor,
    inv_std: Tensor,
    mean: Tensor = None,
    gamma: Tensor = None,
    beta: Tensor = None,
    *,
    dims: Axes = 0,
    epilogue: Activation | None = None,
    with_beta: bool = True,
    **shared: Any,
) -> None:
    """Gives (dgamma, dbeta). It runs before a backward operator whose kernel does not sum them itself."""


def norm_rule(
    backward: Callable[..., Results], weights: Sequence[str] = ("gamma", "beta"), takes_epilogue: bool = False
) -> GradientRule:
    """A norm's gradient from its backward operator, which reads the statistics of the forward pass."""
    reads = partial(_reads, weights, takes_epilogue)
    return GradientRule(reads, partial(_gradients, backward, weights), {"save_stats": True})


def _reads(weights: Sequence[str], takes_epilogue: bool, forward: Forward) -> tuple[str, ...] | None:
    weight, bias = weights
    tensors = forward.tensors
    has_epilogue = forward.site.operator.epilogue is not None
    if has_epilogue and not takes_epilogue:
        return None
    if bias in forward.needed and (
        weight not in tensors or shape_of(tensors[bias]) != shape_of(tensors[weight])
    ):
        return None
    names = ("sum" if "residual" in tensors else "x", weight, "mean", "inv_std")
    return (*names, bias) if has_epilogue else names


def _gradients(
    backward: Callable[..., Results], weights: Sequence[str], forward: Forward, seeds: Tensors
) -> Tensors:
    x = forward.tensors["sum" if "residual" in forward.site.given else "x"]
    found = _through_y(backward, weights, forward, x, seeds["y"]) if "y" in seeds else {}
    terms = [found["x"]] if found else []
    if "sum" in seeds:
        terms.append(seeds["sum"])
    if statistics := {name: seeds[name] for name in ("mean", "inv_std") if name in seeds}:
        arguments = {"x": x, **forward.passed(*AXES, "eps", "save_stats"), "stream": forward.stream}
        terms.append(
            derived_gradients(forward_of(forward.site.operator.name, (), arguments), statistics)["x"]
        )
    dx = terms.pop()
    for term in terms:
        dx = pointwise(add, "add", term, dx, forward.stream)
    return {**found, "x": dx, "residual": dx}


def _through_y(
    backward: Callable[..., Results], weights: Sequence[str], forward: Forward, x: Tensor, dy: Tensor
) -> Tensors:
    weight, bias = weights
    arguments = forward.passed(*AXES, weight, "mean", "inv_std")
    if forward.site.operator.epilogue:
        arguments |= forward.passed(bias) | {"epilogue": forward.epilogue}
    if "gamma_offset" in forward.site.operator.scalars:
        offset = forward.passed("gamma_offset")["gamma_offset"]
        options = {"out_dtype": dtype_of(arguments["inv_std"]), "stream": forward.stream}
        arguments["gamma"] = elementwise("power", arguments["gamma"], alpha=offset, gamma=1.0, **options)
    if weight == "gamma":  # A batch norm's dx is made from its weight gradients, so it always gives them.
        arguments["weight_gradients"] = weight in forward.needed or bias in forward.needed
    results = backward(dy, x, **arguments, stream=forward.stream)
    return dict(zip(("x", *weights), results if type(results) is tuple else [results], strict=False))


def pointwise(own: Callable[..., Tensor], functor: str, a: Tensor, b: Tensor, stream: StreamLike) -> Tensor:
    """The tensors' `own` operation, which a compiler can fuse, or the functor where they cannot do it."""
    if stream is None and hasattr(a, "__add__") and type(a) is type(b):
        return own(a, b)
    return elementwise(functor, a, b, stream=stream)
