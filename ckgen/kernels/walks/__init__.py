"""The kernels, which are ways to walk memory. Importing this package registers them."""

from ckgen.kernels.walks import (  # noqa: F401
    band,
    box,
    choice,
    column,
    gather,
    map,
    packed,
    row,
    sorting,
    sweep,
    tile,
    window,
)
