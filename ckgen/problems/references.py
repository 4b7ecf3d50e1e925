"""The float64 NumPy result of a call, and what an operator's own functions are given."""

from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ckgen.errors import InputError
from ckgen.language.formula.evaluation import NUMPY, Arithmetic, Evaluator, Types
from ckgen.language.formula.programs import Program
from ckgen.language.formula.reductions import Array
from ckgen.language.formula.windows import folded, unfolded
from ckgen.operators.addressing import Apart, Table
from ckgen.operators.operand import Operand, Values
from ckgen.operators.table import bind
from ckgen.problems.problem import Problem, given_outputs, problem_for
from ckgen.tensors import to_numpy
from ckgen.tensors.aliases import Results
from ckgen.tensors.arguments import naming
from ckgen.tensors.dtypes import DTYPES, VALUE_TYPES, least_scale, stored
from ckgen.tensors.specs import TensorSpec


def evaluator_of(problem: Problem, arithmetic: Arithmetic = NUMPY) -> Evaluator:
    dtypes = {name: name for name in VALUE_TYPES}
    dtypes |= {o.name: o.value_type(problem.tensors[o.name].dtype) for o in problem.operands}
    dtypes["compute"] = problem.dtypes["compute"]

    def rounded(values: Array, name: str, xp: ModuleType) -> Array:
        if xp is np:
            return np.asarray(stored(values, dtypes[name]), dtype=values.dtype)
        # A gradient passes unchanged.
        result = stored(values.detach(), dtypes[name], xp).to(values.dtype)
        return result + (values - values.detach()).nan_to_num(0) if values.requires_grad else result

    largest = {name: float(VALUE_TYPES[dtype].largest) for name, dtype in dtypes.items()}
    least = {name: least_scale(dtype, dtypes["compute"]) for name, dtype in dtypes.items()}
    space = problem.space
    types = Types(largest, least, rounded)
    return Evaluator(
        arithmetic,
        space.lengths,
        space.reduced,
        types,
        space.cut,
        space.rest,
        space.whole_count,
        space.window,
    )


def _placement(problem: Problem, operand: Operand) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A tensor's lengths along the axes of the space, and those axes in the tensor's own order."""
    shape = problem.tensors[operand.name].shape
    lengths, strides = problem.space.view(operand, TensorSpec(shape, "f64"))
    if operand.addressing.has_own_last_axis:  # It takes the row's place
        return (*lengths[:-1], operand.addressing.width(shape, problem.space)), tuple(range(len(lengths)))
    return lengths, tuple(sorted(range(len(lengths)), key=lambda axis: -strides[axis]))


def into_space(problem: Problem, operand: Operand, array: Array, xp: ModuleType = np) -> Array:
    """A tensor's values, viewed along the axes of the space. A table keeps its first axes."""
    if operand.is_image:
        return unfolded(array, problem.space.window, xp)
    lengths, order = _placement(problem, operand)
    if operand.is_table:
        return array.reshape((*array.shape[: operand.addressing.indexed], *lengths))
    return xp.moveaxis(array.reshape([lengths[axis] for axis in order]), tuple(range(len(order))), order)


def out_of_space(problem: Problem, operand: Operand, array: Array, xp: ModuleType = np) -> Array:
    """Values that broadcast along the axes of the space, in the tensor's shape."""
    if isinstance(operand.addressing, Table | Apart):
        return array.reshape(problem.tensors[operand.name].shape)
    if operand.is_image:
        return folded(xp.broadcast_to(array, problem.space.lengths), problem.space.window, xp)
    lengths, order = _placement(problem, operand)
    ordered = xp.moveaxis(xp.broadcast_to(array, lengths), order, tuple(range(len(order))))
    return operand.addressing.arranged(ordered, problem.tensors[operand.name].shape, xp)


def values_of(problem: Problem, arrays: Mapping[str, Array], arithmetic: Arithmetic = NUMPY) -> Values:
    """The object that `reference`, `magnitudes` and `domain` are given. Operands hide its other names."""
    xp = arithmetic.xp
    epilogue = problem.operator.epilogue
    evaluator = evaluator_of(problem, arithmetic)

    def through(program: Program, t: Array) -> Array:
        assert epilogue
        params = {name: problem.scalars[f"epilogue_{name}"] for name, _ in epilogue.params}
        return evaluator.results(program, {epilogue.inputs[0]: t, **params})[0]

    values: dict[str, Any] = {
        "xp": xp,
        "given": set(problem.tensors),
        "axes": problem.space.reduced,
        "weight_axes": problem.weight_axes,
        "count": evaluator.count,
        "entries": problem.space.listed or problem.space.entries,
        "functor": problem.functor,
        "epilogue": lambda t: through(epilogue.program, t) if epilogue else t,
        "slope": lambda t: through(epilogue.slope, t) if epilogue else 1.0,
        "stored": lambda name, t: evaluator.rounded(t, name),
        "_evaluator": evaluator,  # No operand can hide these four.
        "_space": problem.space,
        "_summed_axes": problem.summed_axes,
        "_tolerance": DTYPES[problem.dtypes["compute"]].tolerance,
        **{operand.name: operand.fill for operand in problem.operator.inputs},
        **{operand.name: 0.0 for operand in problem.outputs if operand.prior and problem.operator.program},
        **problem.scalars,
    }
    for operand in problem.operands:
        if operand.name in arrays:
            wide = xp.asarray(arrays[operand.name], dtype=xp.int64 if operand.is_seed else xp.float64)
            values[operand.name] = into_space(problem, operand, wide, xp)
    return SimpleNamespace(**values)


def expected(problem: Problem, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every tensor that the problem writes, by name, from its inputs (and an output that it blends into)."""
    for operand in problem.operands:
        if problem.needs_old_value(operand) and operand.name not in arrays:
            raise InputError(operand.why_out_is_needed)
    seeds = {operand.name: arrays[operand.name] for operand in problem.operands if operand.is_seed}
    copies = {name: np.array(array, "f8", order="C") for name, array in arrays.items()}  # it may write them
    with np.errstate(all="ignore"):
        results = problem.operator.reference(values_of(problem, copies | seeds))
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


def reference(op: str, /, *args: Any, **kwargs: Any) -> Results:
    """What `ckgen.<op>` returns for these arguments, as float64 NumPy arrays. No argument is written."""
    bound = bind(op, args, kwargs)
    tensors = bound.arguments
    described = problem_for(bound.operator, tensors | bound.shared)
    out = zip(described.outputs, given_outputs(kwargs.get("out"), described.outputs), strict=True)
    given = (o for o in described.operands if not o.output or o.is_scattered)
    tensors = {o.name: tensors[o.name] for o in given if o.name in tensors}
    tensors |= {
        operand.name: tensor
        for operand, tensor in out
        if described.needs_old_value(operand) and tensor is not None
    }
    arrays = {}
    for name, tensor in tensors.items():
        with naming(name):
            arrays[name] = to_numpy(tensor)
    results = expected(described, arrays)
    ordered = tuple(results[operand.name] for operand in described.outputs)
    return ordered if len(ordered) > 1 else ordered[0]
