"""Draws seeded random problems of every kind, to find the shapes on which ckgen is slow.

Published figures name a seed, so the order in which numbers are drawn must never change.
"""

from collections.abc import Callable
from functools import partial
from math import exp, isqrt, log, log2
from random import Random

from ckgen.tensors.dtypes import BYTES
from ckgen.timing.scores import Row

MOST_BYTES = 96 << 20  # of a problem's first input; the least is a third of this
_DTYPES = ("f16", "bf16", "bf16", "f32")
_ROW_OPERATORS = ("layernorm", "rmsnorm", "softmax")
_GROUPS = (8, 16, 32, 32)
_CHANNELS_PER_GROUP = (1, 2, 3, 4, 5, 8, 10, 16, 20, 30, 40)


def survey_rows(count: int, seed: int = 1, most_bytes: int = MOST_BYTES) -> list[Row]:
    """Workload rows whose `set` is their kind. A longer survey starts with the shorter one."""
    return [_row(seed, index, most_bytes) for index in range(count)]


def _row(seed: int, index: int, most_bytes: int) -> Row:
    random = Random(seed * 10000 + index)
    kind, draw = _TURNS[index % len(_TURNS)]
    dtype = random.choice(_DTYPES)
    size = random.randint(32, 96) * most_bytes // 96
    fields = draw(random, max(size // BYTES[dtype], 1))
    return {"set": kind, "op": fields["op"], "dtype": dtype, **fields}


def random_length(random: Random, least: int, most: int) -> int:
    """Log-uniform. A third of the lengths become multiples of 8, and a third powers of two."""
    length = round(exp(random.uniform(log(least), log(most))))
    return random.choice([length, max(length // 8 * 8, 8), 2 ** round(log2(length))])


def _rows(random: Random, elements: int, longest: int = 200_000) -> Row:
    length = min(random_length(random, 16, longest), elements)
    return {"op": random.choice(_ROW_OPERATORS), "shape": [elements // length, length]}


def _rows_backward(random: Random, elements: int) -> Row:
    row = _rows(random, elements, longest=16384)
    return row | {"op": f"{row['op']}_backward"}


def _view(random: Random, elements: int) -> Row:
    """The first columns of a wider matrix."""
    row = _rows(random, elements)
    length = row["shape"][1]
    gap = random.choice([1, 8, length, 2 * length])
    return row | {"strides": [length + gap, 1]}


def _three_axes(random: Random, elements: int) -> list[int]:
    middle = min(random_length(random, 3, 2048), elements)
    inner = min(random_length(random, 8, 4096), elements // middle)
    return [elements // (middle * inner), middle, inner]


def _axis(random: Random, elements: int) -> Row:
    shape = _three_axes(random, elements)
    return {"op": "softmax" if random.random() < 0.5 else "layernorm", "shape": shape, "dims": 1}


def _reduce(random: Random, elements: int) -> Row:
    shape = _three_axes(random, elements)
    dims = random.choice([[1], [2], [0, 1], [0, 2], [0, 1, 2]])
    return {"op": "reduce", "name": "sum", "shape": shape, "dims": dims}


def _permute(random: Random, elements: int) -> Row:
    shape = _three_axes(random, elements)
    order = random.choice([[0, 2, 1], [2, 1, 0], [1, 0, 2], [2, 0, 1]])
    return {"op": "permute", "shape": shape, "order": order}


def _broadcast(random: Random, elements: int) -> Row:
    outer, middle, inner = _three_axes(random, elements)
    other = random.choice([[middle, 1], [inner], [outer, 1, inner], [outer, middle, 1]])
    return {"op": "add", "shape": [outer, middle, inner], "other": other}


def _images(random: Random, elements: int, channels: int) -> Row:
    side = min(random_length(random, 7, 256), max(isqrt(elements // channels), 1))
    batch = max(elements // (channels * side * side), 1)
    return {"shape": [batch, channels, side, side], "layout": "nhwc" if random.random() < 0.5 else "nchw"}


def _groupnorm(op: str, random: Random, elements: int) -> Row:
    groups = random.choice(_GROUPS)
    channels = groups * random.choice(_CHANNELS_PER_GROUP)
    return {"op": op, **_images(random, elements, channels), "groups": groups}


def _batchnorm(op: str, weights: tuple[str, ...], random: Random, elements: int) -> Row:
    """Its weights are f32, as mixed-precision training keeps them."""
    random.choice(_GROUPS)  # every image draws a number of groups, whether or not it has any
    images = _images(random, elements, channels=random_length(random, 3, 2048))
    return {"op": op, **images, "operands": {name: {"dtype": "f32"} for name in weights}}


# The kinds take turns, and the common ones have several.
_TURNS: list[tuple[str, Callable[[Random, int], Row]]] = [
    *[("rows", _rows)] * 3,
    *[("axis", _axis)] * 2,
    *[("groupnorm", partial(_groupnorm, "groupnorm"))] * 2,
    ("batchnorm_infer", partial(_batchnorm, "batchnorm_infer", ("scale", "bias"))),
    ("batchnorm_train", partial(_batchnorm, "batchnorm_train", ("scale", "bias"))),
    ("reduce", _reduce),
    ("permute", _permute),
    ("broadcast", _broadcast),
    ("view", _view),
    *[("rows_backward", _rows_backward)] * 2,
    ("groupnorm_backward", partial(_groupnorm, "groupnorm_backward")),
    ("batchnorm_backward", partial(_batchnorm, "batchnorm_backward", ("scale",))),
]
