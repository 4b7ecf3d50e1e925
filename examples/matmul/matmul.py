"""c = alpha * a @ b, on a kernel of its own. It shows the generator and makes no claim to speed."""

from pathlib import Path

import numpy as np

from ckgen.extend import (
    InputError,
    Kernel,
    Operand,
    Operator,
    Parameter,
    Recipe,
    Rule,
    Space,
    Step,
    register_kernel,
    register_operator,
)


def space(a, b, *, alpha=1.0):
    """The axes are M, N and K. K is reduced, so c spans the kept ones."""
    if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
        raise InputError(f"matmul needs a [M, K] and b [K, N]; they are {a.shape} and {b.shape}")
    return Space((a.shape[0], b.shape[1], a.shape[1]), reduced=(2,), axes={"a": (0, 2), "b": (2, 1)})


def product(a, b):
    """Of arrays laid along the space's axes: [M, 1, K] and [1, N, K] give [M, N, 1]."""
    return (a[:, 0] @ b[0].T)[..., np.newaxis]


def samples(tile):
    """What `ckgen verify` runs: one element, exactly one tile, and ragged edges on every side."""
    m, n, k = tile["MPerBlock"], tile["NPerBlock"], tile["KPerBlock"]
    sizes = [(1, 1, 1), (m, n, k), (2 * m + 1, n + 3, 3 * k - 1)]
    return [{"shape": [m, k], "operands": {"b": {"shape": [k, n]}}} for m, n, k in sizes]


register_operator(
    Operator(
        "matmul",
        template="",  # its kernel does all of the work
        operands=(Operand("a"), Operand("b"), Operand("c", "kept", output=True)),
        space=space,
        reference=lambda v: {"c": v.alpha * product(v.a, v.b)},
        magnitudes=lambda v: {"c": abs(v.alpha) * product(abs(v.a), abs(v.b))},
        kernels=("tiled",),
        samples=samples,
    )
)


@register_kernel("tiled")
def tiled(signature):
    real_bytes = 8 if signature.dtypes["compute"] == "f64" else 4
    return Kernel(
        "matmul.hip",
        folder=Path(__file__).parent,
        parameters=(
            Parameter("BlockSize", "b", "256"),
            Parameter("MPerBlock", "m", "32"),
            Parameter("NPerBlock", "n", "32"),
            Parameter("KPerBlock", "k", "16"),
        ),
        constraints=(
            Rule(
                "MPerBlock * NPerBlock % BlockSize == 0",
                "BlockSize ({BlockSize}) must divide the tile's {MPerBlock * NPerBlock} results",
            ),
            Rule("MPerBlock * NPerBlock <= 64 * BlockSize", "a thread may hold at most 64 results"),
        ),
        recipe=Recipe(
            values={
                "n_tiles": "cdiv(b.shape[1], NPerBlock)",
                "shared": f"(MPerBlock + NPerBlock) * KPerBlock * {real_bytes}",
            },
            limits=(Rule("shared <= shared_per_block"),),
            rules=tuple(
                Rule(
                    f"{t}.shape[1] <= 1 or {t}.strides[1] == 1",
                    f"needs {t} to be row-major; its strides are {{{t}.strides}}",
                )
                for t in "abc"
            ),
            steps=(Step(blocks="cdiv(a.shape[0], MPerBlock) * n_tiles", shared="shared"),),
            arguments={"m": "a.shape[0]", "n": "b.shape[1]", "k": "a.shape[1]", "n_tiles": "n_tiles"}
            | {f"{t}_pitch": f"{t}.strides[0]" for t in "abc"},
        ),
    )
