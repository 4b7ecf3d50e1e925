"""`gamma_offset` and `quantize` on layernorm and RMSnorm. With neither, ops/normalization.py serves."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ckgen.errors import InputError
from ckgen.library.definition import X, Y
from ckgen.library.quantize import QUANTIZED, finished, quantizing
from ckgen.operators.families import Arguments, Family, Variant, optional, register_family, word_of
from ckgen.operators.gradient_rules import NORM
from ckgen.operators.normalization import ADDED, BETA, GAMMA, INV_STD, INVERSE_RMS, MEAN
from ckgen.operators.operator import Operand
from ckgen.operators.space import Space
from ckgen.problems.problem import number
from ckgen.tensors.aliases import Quantization

_PATTERN = rf"(?:_plain|(?P<add>_add)?(?P<offset>_offset)?(?P<activated>_activated)?{QUANTIZED}?)"
_SUM = Operand("sum", output=True, role="residual", default="residual")
_CENTRED = """
    mean = _pivot(h) + _offset(h)
    inv_std = rsqrt(var(h) + eps)
    v = centred(h) * inv_std * weight + beta
"""
_SCALED = f"{INVERSE_RMS}; v = h * weight * inv_std"


def _variant(is_centred: bool, add: str, offset: str, activated: str, quantized: str) -> Variant:
    inputs = [X, GAMMA, *[BETA] * is_centred, optional(Operand("residual"), bool(add))]
    outputs = [Y, *[_SUM] * bool(add), *[MEAN] * is_centred, INV_STD]
    keywords: Arguments = {"dims": -1, "eps": 1e-5 if is_centred else 1e-6, "save_stats": False}
    lines = [ADDED if add else "h = x"]
    lines.append("weight = gamma + gamma_offset" if offset else "weight = gamma")
    lines.append(_CENTRED if is_centred else _SCALED)
    if offset:
        keywords["gamma_offset"] = 0.0
    if activated:
        keywords["epilogue"] = None
        lines.append("v = epilogue(v)")
    variant = Variant(
        (*inputs, *outputs), "\n".join(lines), keywords, _space, None if quantized or activated else NORM
    )
    if is_centred or activated:
        return finished(variant, quantized)
    return finished(variant, quantized, "inv_std * max(abs(h * weight))")  # so both reductions share a pass


def _space(usual: Callable[..., Space], **arguments: Any) -> Space:
    shape = arguments["x"].shape
    if (residual := arguments.get("residual")) and residual.shape != shape:
        raise InputError(f"residual must have shape {shape}; it has {residual.shape}")
    return usual(**arguments)


def _lower(*, gamma_offset: float = 0.0, quantize: Quantization = None, **arguments: Any) -> Arguments:
    offset = number("gamma_offset", gamma_offset)
    if offset:
        if arguments.get("gamma") is None:
            raise InputError("gamma_offset is added to gamma, which is missing")
        arguments["gamma_offset"] = offset
    if arguments.get("epilogue") is None:
        arguments.pop("epilogue", None)
    word = word_of(
        add=arguments.get("residual") is not None, offset=offset, activated="epilogue" in arguments
    )
    return quantizing(arguments | {"functor": word or (quantize is None and "plain")}, quantize)


register_family(Family("layernorm", _lower, _PATTERN, partial(_variant, True)))
register_family(Family("rmsnorm", _lower, _PATTERN, partial(_variant, False)))
