"""Names for what users pass, which no one class describes."""

from collections.abc import Mapping, Sequence
from typing import Any

Tensor = Any  # of any library
Results = Any  # one tensor, or a tuple of them
DTypeLike = object  # a dtype's name, or a library's object for it
StreamLike = Any  # a library's stream, or the driver's handle
Axes = int | tuple[int, ...]
Activation = str | tuple[str, Mapping[str, float]]  # a functor of one input, alone or with its parameters
Quantization = DTypeLike | tuple[DTypeLike, Mapping[str, object]]
PerAxis = int | Sequence[int | Sequence[int]]  # for all axes of an image, or for each
