"""The door through which operators, kernels and back ends come in, and builds on any executor."""

from ckgen.backends import register_backend
from ckgen.backends.protocol import Backend, Device, Launch, Target
from ckgen.builder.folder import build
from ckgen.errors import InputError
from ckgen.kernels.kernel import Kernel, Parameter, Recipe, Signature, Step, register_kernel
from ckgen.language.integers.rules import Rule
from ckgen.operators.operand import Operand
from ckgen.operators.operator import Operator
from ckgen.operators.space import Space, axes_of
from ckgen.operators.table import register_operator
from ckgen.selection.listings import read_instances

__all__ = [
    "Backend",
    "Device",
    "InputError",
    "Kernel",
    "Launch",
    "Operand",
    "Operator",
    "Parameter",
    "Recipe",
    "Rule",
    "Signature",
    "Space",
    "Step",
    "Target",
    "axes_of",
    "build",
    "read_instances",
    "register_backend",
    "register_kernel",
    "register_operator",
]
