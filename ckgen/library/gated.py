"""Gated activations: SwiGLU, GEGLU and their kin."""

from typing import Any

from ckgen.errors import InputError
from ckgen.library.definition import X, Y, function_of, switch
from ckgen.library.quantize import QUANTIZED, finished, quantizing
from ckgen.operators.families import Arguments, Variant, optional
from ckgen.operators.operator import Operand
from ckgen.tensors.aliases import Activation, Quantization, Tensor
from ckgen.tensors.dtypes import REALS

_BODIES = {
    "halves": "v = epilogue(x.first) * x.second",
    "pairs": "v = epilogue(x.even) * x.odd",
    "apart": "v = epilogue(x) * up",
}


def _variant(layout: str, quantized: str | None) -> Variant:
    up = optional(Operand("up", accepts=REALS), layout == "apart")
    return finished(Variant((X, up, Y), _BODIES[layout], {"epilogue": None}), quantized)


@function_of(rf"_(?P<layout>{'|'.join(_BODIES)}){QUANTIZED}?", _variant, "halves")
def gated(
    x: Tensor,
    up: Tensor = None,
    *,
    activation: Activation = "silu",
    interleaved: bool = False,
    quantize: Quantization = None,
    **options: Any,
) -> Arguments:
    """activation(gate) * up. With no `up`, the gate is x's first half, or its even places."""
    layout = "pairs" if switch("interleaved", interleaved) else "halves"
    if up is not None and interleaved:
        raise InputError("interleaved says where the gate lies within x, so it cannot go with up")
    if "epilogue" in options:
        raise InputError("gated takes no epilogue; its functor is named by activation")
    own = {"x": x, "up": up, "epilogue": activation, "functor": layout if up is None else "apart"}
    return quantizing(options | own, quantize)
