"""Gated activations: SwiGLU, GEGLU and their kin."""

from dataclasses import dataclass
from typing import Any, Literal

from ckgen.errors import InputError
from ckgen.library.functions import X, Y, function, switch
from ckgen.library.quantize import quantizing
from ckgen.library.scales import Scale, finished
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, optional
from ckgen.operators.options import Options
from ckgen.tensors.aliases import Activation, Quantization, Tensor
from ckgen.tensors.dtypes import REALS

_TEXTS = {
    "halves": "v = epilogue(x.first) * x.second",
    "pairs": "v = epilogue(x.even) * x.odd",
    "apart": "v = epilogue(x) * up",
}


@dataclass(frozen=True)
class Gate(Options):
    layout: Literal["halves", "pairs", "apart"] = "halves"  # of the gate and the value that it multiplies
    scale: Scale | None = None


def _maths(options: Gate) -> Maths:
    up = optional(Operand("up", accepts=REALS), options.layout == "apart")
    return finished(Maths((X, up, Y), _TEXTS[options.layout], keywords={"epilogue": None}), options.scale)


@function(_maths, Gate())
def gated(
    x: Tensor,
    up: Tensor = None,
    *,
    activation: Activation = "silu",
    interleaved: bool = False,
    quantize: Quantization = None,
    **shared: Any,
) -> Choice:
    """activation(gate) * up. With no `up`, the gate is x's first half, or its even places."""
    if switch("interleaved", interleaved) and up is not None:
        raise InputError("interleaved says where the gate lies within x, so it cannot go with up")
    scale, arguments = quantizing(quantize, shared)
    options = Gate("pairs" if interleaved else "halves" if up is None else "apart", scale)
    return Choice(options, epilogue=activation, **arguments)
