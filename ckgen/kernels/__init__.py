"""The kernels. Importing a module of this package registers those that it holds."""

from ckgen.kernels import band, box, choice, column, map, packed, row, sweep, tile  # noqa: F401
