"""What the normalizations share: their operands, the text of their gradients, and their weight sums."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from operator import add
from typing import Any

from ckgen.calls.gradients import Forward, Tensors, derived_gradients, forward_of
from ckgen.calls.sites import MOST_SITES, Site, site_of
from ckgen.library.elementwise import elementwise
from ckgen.library.functions import X, function
from ckgen.operators.maths import Maths, SpaceOf
from ckgen.operators.operand import Operand, present
from ckgen.operators.operator import GradientRule
from ckgen.operators.space import Space, axes_of
from ckgen.operators.table import find_operator
from ckgen.tensors.aliases import Activation, Axes, StreamLike, Tensor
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


def norm_rule(backward: str, weights: tuple[str, str] = ("gamma", "beta")) -> GradientRule:
    """A norm's gradient from its backward operator, which reads the statistics of the forward pass."""
    return GradientRule(
        partial(_reads, weights), partial(_gradients, backward, weights), {"save_stats": True}
    )


def _reads(weights: tuple[str, str], forward: Forward) -> tuple[str, ...]:
    names = ("sum" if "residual" in forward.site.given else "x", weights[0], "mean", "inv_std")
    return (*names, weights[1]) if forward.site.operator.epilogue or weights[1] in forward.needed else names


def _gradients(backward: str, weights: tuple[str, str], forward: Forward, seeds: Tensors) -> Tensors:
    x = forward.tensors["sum" if "residual" in forward.site.given else "x"]
    found = _through_y(backward, weights, forward, x, seeds["y"]) if "y" in seeds else {}
    terms = [found["x"]] if found else []
    if "sum" in seeds:
        terms.append(seeds["sum"])
    if "mean" in seeds or "inv_std" in seeds:
        statistics = {name: seeds[name] for name in ("mean", "inv_std") if name in seeds}
        terms.append(_derived(forward, x, statistics, "save_stats")["x"])
    dx = terms.pop()
    for term in terms:
        dx = pointwise(add, "add", term, dx, forward.stream)
    return {**found, "x": dx, "residual": dx}


def _derived(forward: Forward, x: Tensor, seeds: Tensors, *names: str, **others: Any) -> Tensors:
    """The gradients of the same norm with no residual, and with only these of its other arguments."""
    arguments = {"x": x, **forward.passed(*AXES, "eps", *names), **others, "stream": forward.stream}
    return derived_gradients(forward_of(forward.site.operator.name, (), arguments), seeds)


def _through_y(backward: str, weights: tuple[str, str], forward: Forward, x: Tensor, dy: Tensor) -> Tensors:
    tensors = {**forward.tensors, "x": x, "dy": dy}
    weight, bias = weights
    # A backward operator gives both weight gradients in the first weight's shape.
    if bias in forward.needed and (
        weight not in tensors or shape_of(tensors[bias]) != shape_of(tensors[weight])
    ):
        return _derived(forward, x, {"y": dy}, *weights, "gamma_offset", epilogue=forward.epilogue)
    if "gamma_offset" in forward.site.operator.scalars:
        offset = forward.passed("gamma_offset")["gamma_offset"]
        options = {"out_dtype": dtype_of(tensors["inv_std"]), "stream": forward.stream}
        tensors["gamma"] = elementwise("power", tensors["gamma"], alpha=offset, gamma=1.0, **options)
    site = _backward_site(backward, forward.site, weight in forward.needed or bias in forward.needed)
    scalars = forward.scalars[len(forward.scalars) - len(site.operator.scalars) :]  # those of the epilogue
    results = site.run(tuple(map(tensors.get, site.given)), scalars, None, forward.stream)
    return dict(zip(("x", *weights), results if type(results) is tuple else [results], strict=False))


@lru_cache(maxsize=MOST_SITES)
def _backward_site(name: str, forward: Site, sums_weights: bool) -> Site:
    epilogue = forward.operator.epilogue
    operator = find_operator(name, epilogue=epilogue)
    present = {"dy", *forward.given, *forward.output_names} - ({"beta"} if not epilogue else set())
    settings = {key: forward.settings.get(key) for key in AXES if key in forward.settings} | {
        "weight_gradients": sums_weights
    }
    return site_of(operator, settings, tuple(o.name for o in operator.inputs if o.name in present))


def pointwise(own: Callable[..., Tensor], functor: str, a: Tensor, b: Tensor, stream: StreamLike) -> Tensor:
    """The tensors' `own` operation, which a compiler can fuse, or the functor where they cannot do it."""
    if stream is None and hasattr(a, "__add__") and type(a) is type(b):
        return own(a, b)
    return elementwise(functor, a, b, stream=stream)
