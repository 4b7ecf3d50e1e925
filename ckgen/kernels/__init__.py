"""The kernels. Importing a module of this package registers those that it holds."""

from ckgen.kernels import band, column, packed, pointwise, row, sweep  # noqa: F401
