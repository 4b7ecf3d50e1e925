"""L2 normalisation, y = x / max(|x|, eps), as an operator on the shipped kernels."""

from pathlib import Path

from ckgen.extend import Operand, Operator, Space, axes_of, register_operator


def space(x, dims=-1, *, eps=1e-12, save_norm=False):
    """This signature is the operator's. A float default makes a run-time scalar."""
    return Space(x.shape, reduced=axes_of("dims", dims, x))


def reference(v):
    norm = v.xp.sqrt((v.x * v.x).sum(v.axes, keepdims=True))
    return {"y": v.x / norm.clip(v.eps), "norm": norm}


operands = (
    Operand("x"),
    Operand("y", output=True),
    Operand("norm", "kept", output=True, role="stats", default="wide", when="save_norm"),
)
register_operator(
    Operator("l2norm", "l2norm.hip", operands, space, reference, state_size=1, folder=Path(__file__).parent)
)
