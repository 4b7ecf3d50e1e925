"""Pooling, and the conversions between images and columns."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, Literal

from ckgen.errors import InputError, unknown
from ckgen.library.functions import function, switch
from ckgen.operators.definition import Choice
from ckgen.operators.maths import Maths
from ckgen.operators.operand import Operand, present
from ckgen.operators.operator import REQUIRED
from ckgen.operators.options import Options
from ckgen.operators.space import Space, integer
from ckgen.operators.windows import WINDOW_SETTINGS, Columns, Windowed, window_space
from ckgen.tensors.aliases import PerAxis, Tensor
from ckgen.tensors.dtypes import REALS
from ckgen.tensors.specs import TensorSpec

_IMAGE = Operand("x", leads=True, addressing=Windowed())
_COLUMNS = Operand("columns", addressing=Columns())
_POOLS = ("max", "mean")


@dataclass(frozen=True)
class Pooling(Options):
    name: Literal["max", "mean"] = "max"
    indexed: bool = False
    unpadded: bool = False  # A mean does not count the padding.
    ceil: bool = False

    def __post_init__(self) -> None:
        if self.unpadded if self.name == "max" else self.indexed:
            raise ValueError("these options of a pool do not go together")


def _pool(options: Pooling) -> Maths:
    operands = present(
        _IMAGE,
        Operand("y", "kept", output=True, default="x"),
        options.indexed and Operand("indices", "kept", output=True, default="i64"),
    )
    count = "sum(inside)" if options.unpadded else "_covered()" if options.ceil else "count"
    texts = {
        "max": "v = _masked(inside, x); y = _pooled(v); indices = _image_index(_pooled_at(v))",
        "mean": f"y = sum(x) * (1 / {count})",
    }
    space = partial(_space_of_image, options.ceil)
    return Maths(operands, texts[options.name], space, WINDOW_SETTINGS | {"stride": None})


def _space_of_image(
    ceil_mode: bool, x: TensorSpec, window: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis
) -> Space:
    return window_space(x.shape, window, stride, padding, dilation, ceil_mode)


@function(_pool, Pooling())
def pool(
    name: str,
    x: Tensor,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_padding: bool = True,
    indices: bool = False,
    **shared: Any,
) -> Choice:
    """Gives the "max" or the "mean" of each window of images [N, C, ...], as PyTorch does.

    With `indices`, it also gives where each maximum lies in its plane.
    """
    if (kind := str(name).lower()) not in _POOLS:
        raise unknown("name for pool", name, _POOLS)
    if switch("indices", indices) and kind != "max":
        raise InputError('only a pool of "max" has indices')
    is_unpadded = not switch("count_padding", count_padding) and kind == "mean"
    return Choice(Pooling(kind, bool(indices), is_unpadded, switch("ceil_mode", ceil_mode)))  # type: ignore[arg-type]


@function(
    Maths(
        (_IMAGE, replace(_COLUMNS, output=True, default="x")),
        "columns = x",
        partial(_space_of_image, False),
        WINDOW_SETTINGS,
    )
)
def image_to_column(
    x: Tensor,
    window: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    **shared: Any,
) -> None:
    """Gives a matrix [N * windows, taps * C] of images [N, C, ...], with the channel fastest."""


def _space_of_columns(
    columns: TensorSpec, image: Any, window: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis
) -> Space:
    lengths = [integer("a length in shape", n) for n in image] if isinstance(image, list | tuple) else []
    if not lengths or lengths[0] < -1 or min(lengths[1:], default=0) < 0:
        raise InputError(f"shape must be that of the images, [N, C, ...]; it is {image!r:.80}")
    space = partial(window_space, window=window, stride=stride, padding=padding, dilation=dilation)
    if lengths[0] == -1:
        windows = prod(slide.windows for slide in space((1, *lengths[1:])).window)
        rows_each = max(1, windows) if len(columns.shape) == 2 else 1  # A gradient's terms are no matrix.
        lengths[0] = prod(columns.shape[:1]) // rows_each
    return space(tuple(lengths))


@function(
    Maths(
        (
            replace(_COLUMNS, leads=True, accepts=REALS),
            replace(_IMAGE, leads=False, output=True, default="columns"),
        ),
        "x = columns",
        _space_of_columns,
        {"image": REQUIRED, **WINDOW_SETTINGS},
    )
)
def column_to_image(
    columns: Tensor,
    shape: tuple[int, ...],
    window: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    **shared: Any,
) -> Choice:
    """The adjoint of `image_to_column`. It gives images of that shape, in which overlaps add up.

    The first length may be -1, and then follows from the columns.
    """
    return Choice(Options(), image=shape)
