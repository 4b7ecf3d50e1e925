"""The kernels. Importing a module of this package registers those that it holds."""

from ckgen.kernels import column, pointwise, row, sweep  # noqa: F401
