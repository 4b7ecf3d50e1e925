"""Softmax with a scale, a mask or the causal form, and `reduce`'s logsumexp."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ckgen.errors import InputError
from ckgen.library.definition import X, Y, switch
from ckgen.operators.families import Arguments, Family, Variant, register_family, word_of
from ckgen.operators.operator import Operand
from ckgen.operators.space import Space
from ckgen.problems.problem import number
from ckgen.tensors.aliases import Axes, Tensor
from ckgen.tensors.dtypes import FLOATS
from ckgen.tensors.specs import TensorSpec

_PATTERN = r"_scaled(?P<masked>_masked)?(?P<causal>_causal)?(?P<blended>_blended)?"
_MASK = Operand("mask", accepts=("bool", *FLOATS))
_BLEND = {"alpha": 1.0, "beta": 0.0}


def _softmax(masked: str | None, causal: str | None, blended: str | None) -> Variant:
    lines = ["z = scale * x"]
    if masked:
        lines.append("is_bool = largest(mask) == 1")
        lines.append("z = where(is_bool, where(mask, z, -inf), z + mask)")
    if causal:
        lines.append("z = where(index <= index_along(-2) + count_along(-1) - count_along(-2), z, -inf)")
    lines.append("y = alpha * softmax(z) + beta * y" if blended else "y = softmax(z)")
    operands = (X, *[_MASK] * bool(masked), replace(Y, prior="beta") if blended else Y)
    keywords = {"dims": -1, "scale": 1.0, **(_BLEND if blended else {})}
    return Variant(operands, "\n".join(lines), keywords, partial(_softmax_space, bool(causal)))


def _softmax_space(is_causal: bool, usual: Callable[..., Space], x: TensorSpec, **others: Any) -> Space:
    """The mask broadcasts to x, and never the other way."""
    if is_causal and (len(x.shape) < 2 or others.get("dims", -1) not in _spellings_of_last(x)):
        raise InputError(f"causal needs x of two axes or more, and dims=-1; x has shape {x.shape}")
    return usual(x=x, dims=others.get("dims", -1))


def _spellings_of_last(x: TensorSpec) -> list[object]:
    return [form for axis in (-1, len(x.shape) - 1) for form in (axis, (axis,), [axis])]


def _lower_softmax(
    *, scale: float = 1.0, mask: Tensor = None, causal: bool = False, **arguments: Any
) -> Arguments:
    blend = {name: number(name, arguments.pop(name, usual)) for name, usual in _BLEND.items()}
    word = word_of(
        scaled=True, masked=mask is not None, causal=switch("causal", causal), blended=blend != _BLEND
    )
    arguments |= {} if mask is None else {"mask": mask}
    arguments |= {} if blend == _BLEND else blend
    return arguments | {"scale": scale, "functor": word}


def _logsumexp() -> Variant:
    keywords = {"dims": None, "keepdims": False, "indices": False, **_BLEND}
    operands = (X, replace(Y, spans="kept", prior="beta"))
    return Variant(operands, "y = alpha * logsumexp(x) + beta * y", keywords, _reduce_space)


def _reduce_space(
    usual: Callable[..., Space],
    x: TensorSpec,
    dims: Axes | None = None,
    keepdims: bool = False,
    indices: bool = False,
) -> Space:
    if indices:
        raise InputError("indices=True is for min, max and amax, not logsumexp")
    return replace(usual(x=x, dims=range(len(x.shape)) if dims is None else dims), keepdims=bool(keepdims))


def _lower_reduce(name: str, **arguments: Any) -> Arguments:
    return arguments | ({"functor": "logsumexp"} if str(name).lower() == "logsumexp" else {"name": name})


register_family(Family("softmax", _lower_softmax, _PATTERN, _softmax))
register_family(Family("reduce", _lower_reduce, "_logsumexp", _logsumexp))
