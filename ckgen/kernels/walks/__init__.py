"""The kernels, which are ways to walk memory. Importing this package registers them."""

from ckgen.kernels.walks import band, box, choice, column, map, packed, row, sorting, sweep, tile  # noqa: F401
