"""The float64 NumPy result of a call, and the tolerance that results are held to."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ckgen.errors import InputError
from ckgen.language.formulas import to_numpy as compute
from ckgen.ops.operator import Operand
from ckgen.problems.problem import Problem, bind, given_outputs, problem
from ckgen.tensors import to_numpy
from ckgen.tensors.arguments import naming
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.tensors.specs import TensorSpec

TOLERANCE = {"f16": 1e-3, "bf16": 8e-3, "f32": 1e-5, "f64": 1e-12, "i64": 0.0}
SMALLEST = {"f16": 2.0**-24, "bf16": 2.0**-133, "f32": 2.0**-149, "f64": 2.0**-1074, "i64": 0.0}


def _in_space(problem: Problem, operand: Operand, array: np.ndarray) -> np.ndarray:
    """A dense array of 8-byte values, viewed along the axes of the space."""
    lengths, strides = problem.space.view(operand, TensorSpec(array.shape, "f64"))
    return as_strided(array, lengths, [8 * stride for stride in strides])


def _values(problem: Problem, arrays: Mapping[str, np.ndarray]) -> SimpleNamespace:
    operator, epilogue = problem.operator, problem.operator.epilogue
    values: dict[str, Any] = {o.name: o.fill for o in operator.inputs} | dict(problem.scalars)
    for operand in problem.operands:
        if operand.prior and problem.scalars[operand.prior] and operand.name not in arrays:
            raise InputError(f"{operand.prior} != 0 blends into out=, which is missing")
        if operand.name in arrays:
            values[operand.name] = _in_space(
                problem, operand, np.array(arrays[operand.name], "f8", order="C")
            )

    def through(text: str | None, t: np.ndarray) -> np.ndarray:
        assert epilogue and text
        params = {name: problem.scalars[f"epilogue_{name}"] for name, _ in epilogue.params}
        return compute(epilogue.tree(text), {epilogue.inputs[0]: t, **params})

    context = {
        "values": values,
        "given": set(problem.tensors),
        "axes": problem.space.reduced,
        "weight_axes": problem.weight_axes,
        "functor": problem.functor,
        "epilogue": lambda t: through(epilogue.exprs[0], t) if epilogue else t,
        "slope": lambda t: through(epilogue.derivative, t) if epilogue else 1.0,
        "stored": lambda name, t: t.astype(numpy_dtype(problem.tensors[name].dtype)).astype("f8"),
    }
    return SimpleNamespace(**values | context)


def _written(problem: Problem, results: Mapping[str, Any]) -> dict[str, np.ndarray]:
    arrays = {}
    for operand in problem.operands:
        if operand.written:
            spec = problem.tensors[operand.name]
            arrays[operand.name] = np.empty(spec.shape, "i8" if spec.dtype == "i64" else "f8")
            _in_space(problem, operand, arrays[operand.name])[...] = results.get(operand.name, 1.0)
    return arrays


def expected(problem: Problem, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every tensor that the problem writes, by name, from its inputs (and an output that it blends into)."""
    with np.errstate(all="ignore"):
        return _written(problem, problem.operator.reference(_values(problem, arrays)))


def absolute_tolerance(problem: Problem, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """atol for each element of `expected`; rtol is TOLERANCE of the tensor's dtype."""
    magnitudes, limits = problem.operator.magnitudes, {}
    with np.errstate(all="ignore"):
        for name, scale in _written(
            problem, magnitudes(_values(problem, arrays)) if magnitudes else {}
        ).items():
            dtype = problem.tensors[name].dtype
            limits[name] = np.fmax(TOLERANCE[dtype] * np.where(np.isfinite(scale), scale, 0), SMALLEST[dtype])
    return limits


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
