"""Draws seeded random formulas: a few operands, each broadcast in its own way, around one reduction or norm.

Published figures name a seed, so the order in which numbers are drawn must never change.
"""

from math import prod
from random import Random

from ckgen.operators.table import define_formula
from ckgen.timing.scores import BOTH_WAYS, Row
from ckgen.timing.survey import MOST_BYTES, random_length

_ACTIVATIONS = ("{}", "{}", "relu({})", "silu({})", "gelu({})", "tanh({})")
_FOR_ELEMENTS = (
    "v = h",
    *["v = (h - mean(h)) * rsqrt(var(h) + 1e-5)"] * 3,
    *["v = h * rsqrt(mean(h * h) + 1e-6)"] * 2,
    "v = softmax(h)",
    "c = h - mean(h); v = c / (mean(abs(c)) + 1e-3)",
)
_FOR_ROWS = ("v = sum(h)", "v = sqrt(sum(h * h))", "v = logsumexp(h)")


def formula_rows(count: int, seed: int = 1, most_bytes: int = MOST_BYTES) -> list[Row]:
    """It defines each formula, and gives it a row for the forward pass and one for both ways."""
    rows = (_row(f"drawn_{seed}_{index}", Random(seed * 10000 + index), most_bytes) for index in range(count))
    return [{"set": kind, **row} for row in rows for kind in ("forward", BOTH_WAYS)]


def _row(name: str, random: Random, most_bytes: int) -> Row:
    row = _space(random, random.randint(32, 96) * most_bytes // 96 // 2)
    shape = row["shape"]
    operands: dict[str, Row] = {}

    def around(value: str) -> str:
        for _ in range(random.choice([0, 1, 1, 2])):
            operand = f"t{len(operands) + 1}"
            operands[operand] = {"shape": _broadcast(random, shape)}
            value = f"({value} {random.choice('+*')} {operand})"
        return random.choice(_ACTIVATIONS).format(value)

    core = random.choice(_FOR_ELEMENTS + _FOR_ROWS)
    before = around("x")
    after = "v" if core in _FOR_ROWS else around("v")
    if (before, core, after) == ("x", "v = h", "v"):
        after = "silu(v)"
    define_formula(
        name, dict.fromkeys(["x", *operands], "all"), {"y": "x"}, f"h = {before}; {core}; y = {after}"
    )
    return {"op": name, "dtype": "bf16", **row} | ({"operands": operands} if operands else {})


def _space(random: Random, elements: int) -> Row:
    """Sequences of tokens, or images in either layout."""
    if random.random() < 0.5:
        inner = [random_length(random, 4, 512), random_length(random, 32, 8192)]
        row: Row = {"dims": random.choice([[2], [2], [2], [1], [0, 1]])}
    else:
        inner = [random_length(random, 16, 1024), *[min(random_length(random, 7, 128), 112)] * 2]
        row = {"dims": random.choice([[1], [2, 3], [0, 2, 3], [1, 2, 3]])}
        row["layout"] = random.choice(["nchw", "nhwc", "nhwc"])
    while 2 * prod(inner) > elements and max(inner) > 1:
        inner[inner.index(max(inner))] //= 2
    return {"shape": [max(2, elements // prod(inner)), *inner], **row}


def _broadcast(random: Random, shape: list[int]) -> list[int]:
    """It has every axis; or the channels, with or without the batch; or all but one of those two."""
    axes = set(range(len(shape)))
    channel = 2 if len(shape) == 3 else 1
    kept = random.choice(
        [axes, axes, {channel}, {channel}, {channel}, {0, channel}, axes - {channel}, axes - {0}]
    )
    return [length if axis in kept else 1 for axis, length in enumerate(shape)]
