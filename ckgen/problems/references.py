"""The float64 NumPy result of a call, and what an operator's own functions are given."""

from collections.abc import Callable, Mapping
from math import prod
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ckgen.errors import InputError
from ckgen.language.formulas import to_numpy as compute
from ckgen.ops.functors import Functor
from ckgen.ops.operator import Operand
from ckgen.problems.problem import Problem, bind, given_outputs, problem
from ckgen.tensors import to_numpy
from ckgen.tensors.arguments import naming
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.tensors.specs import TensorSpec

Array = Any  # NumPy's or PyTorch's


class Arithmetic(NamedTuple):
    """An array library: its module, and a function that makes a formula of a functor a function of arrays."""

    xp: ModuleType
    formula: Callable[[Functor, str, Mapping[str, float]], Callable[[Array], Array]]


def _numpy_formula(functor: Functor, text: str, params: Mapping[str, float]) -> Callable[[Array], Array]:
    return lambda t: compute(functor.tree(text), {functor.inputs[0]: t, **params})


NUMPY = Arithmetic(np, _numpy_formula)


def _placement(problem: Problem, operand: Operand) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A tensor's lengths along the axes of the space, and those axes in the tensor's own order."""
    lengths, strides = problem.space.view(operand, TensorSpec(problem.tensors[operand.name].shape, "f64"))
    return lengths, tuple(sorted(range(len(lengths)), key=lambda axis: -strides[axis]))


def into_space(problem: Problem, operand: Operand, array: Array, xp: ModuleType = np) -> Array:
    """A tensor's values, viewed along the axes of the space."""
    lengths, order = _placement(problem, operand)
    return xp.moveaxis(array.reshape([lengths[axis] for axis in order]), tuple(range(len(order))), order)


def out_of_space(problem: Problem, operand: Operand, array: Array, xp: ModuleType = np) -> Array:
    """Values that broadcast along the axes of the space, in the tensor's shape."""
    lengths, order = _placement(problem, operand)
    ordered = xp.moveaxis(xp.broadcast_to(array, lengths), order, tuple(range(len(order))))
    return ordered.reshape(problem.tensors[operand.name].shape)


def values_of(
    problem: Problem, arrays: Mapping[str, Array], arithmetic: Arithmetic = NUMPY
) -> SimpleNamespace:
    """The object that `reference`, `magnitudes` and `domain` are given. Operands hide its other names."""
    xp, epilogue = arithmetic.xp, problem.operator.epilogue

    def through(text: str | None, t: Array) -> Array:
        assert epilogue and text
        params = {name: problem.scalars[f"epilogue_{name}"] for name, _ in epilogue.params}
        return arithmetic.formula(epilogue, text, params)(t)

    values: dict[str, Any] = {
        "xp": xp,
        "given": set(problem.tensors),
        "axes": problem.space.reduced,
        "weight_axes": problem.weight_axes,
        "count": prod(problem.space.lengths[axis] for axis in problem.space.reduced),
        "functor": problem.functor,
        "epilogue": lambda t: through(epilogue.exprs[0], t) if epilogue else t,
        "slope": lambda t: through(epilogue.derivative, t) if epilogue else 1.0,
        "stored": lambda name, t: t.astype(numpy_dtype(problem.tensors[name].dtype)).astype("f8"),
        **{operand.name: operand.fill for operand in problem.operator.inputs},
        **problem.scalars,
    }
    for operand in problem.operands:
        if operand.name in arrays:
            wide = xp.asarray(arrays[operand.name], dtype=xp.float64)
            values[operand.name] = into_space(problem, operand, wide, xp)
    return SimpleNamespace(**values)


def expected(problem: Problem, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every tensor that the problem writes, by name, from its inputs (and an output that it blends into)."""
    for operand in problem.operands:
        if operand.prior and problem.scalars[operand.prior] and operand.name not in arrays:
            raise InputError(f"{operand.prior} != 0 blends into out=, which is missing")
    copies = {name: np.array(array, "f8", order="C") for name, array in arrays.items()}  # it may write them
    with np.errstate(all="ignore"):
        results = problem.operator.reference(values_of(problem, copies))
        return {o.name: _result(problem, o, results.get(o.name)) for o in problem.operands if o.written}


def _result(problem: Problem, operand: Operand, result: Array | None) -> np.ndarray:
    if result is None:
        raise InputError(f"the reference of {problem.op} gives no {operand.name}")
    try:
        shaped = out_of_space(problem, operand, result)
    except ValueError:
        raise InputError(
            f"the reference of {problem.op} gives {operand.name} the shape {np.shape(result)},"
            f" which does not broadcast to {problem.views[operand.name][0]}; reduce with keepdims=True"
        ) from None
    return np.array(shaped, "i8" if operand.kind == "index" else "f8", order="C")


def reference(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """What `ckgen.<op>` returns for these arguments, as float64 NumPy arrays. No argument is written."""
    described = problem(op, *args, **kwargs)
    tensors = bind(op, args, kwargs)[1]
    out = zip(described.outputs, given_outputs(kwargs.get("out"), described.outputs), strict=True)
    tensors = {o.name: tensors[o.name] for o in described.operands if not o.output}
    tensors |= {operand.name: tensor for operand, tensor in out if operand.prior and tensor is not None}
    arrays = {}
    for name, tensor in tensors.items():
        with naming(name):
            arrays[name] = to_numpy(tensor)
    results = expected(described, arrays)
    ordered = tuple(results[operand.name] for operand in described.outputs)
    return ordered if len(ordered) > 1 else ordered[0]
