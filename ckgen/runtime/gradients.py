"""The backward pass of any call that a formula computes."""

from collections.abc import Sequence
from typing import Any

from ckgen.errors import InputError
from ckgen.ops import find_operator
from ckgen.ops.families import family_of
from ckgen.ops.gradients import check_differentiable, gradient_word
from ckgen.ops.operator import Operand
from ckgen.problems.problem import Problem, bind, problem
from ckgen.runtime.dispatch import call
from ckgen.tensors import spec_of
from ckgen.tensors.dtypes import REALS

Sum = tuple[tuple[int, ...], bool]  # the `dims` and `keepdims` of a reduction


def backward(op: str, gradients: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """From the `gradients` of the results of `ckgen.<op>(*args, **kwargs)`, gives each input's.

    `gradients` is a tensor, or a tuple with None for a result that has none. An input gets None if it is
    absent, a table, or of integers.
    """
    if kwargs.get("out") is not None:
        raise InputError("backward takes no out")
    if (family := family_of(op)) and "functor" not in kwargs:
        args, kwargs = (), family.lowered(args, kwargs)
    forward = problem(op, *args, **kwargs)
    operator, arguments, options = bind(op, args, kwargs)
    check_differentiable(operator)
    given = _given(forward, gradients)
    sums = {operand.name: _sums(forward, operand) for operand in operator.inputs if _varies(forward, operand)}
    marks = (
        "".join("1" if operand.name in given else "0" for operand in operator.outputs),
        "".join("n" if o.name not in sums else "t" if sums[o.name] else "d" for o in operator.inputs),
    )
    word = gradient_word(operator, *marks)
    seeds = find_operator(op, word, forward.epilogue).inputs[len(operator.inputs) :]
    arguments |= {seed.name: gradient for seed, gradient in zip(seeds, given.values(), strict=True)}
    shared = {"compute_dtype": forward.dtypes["compute"], "stream": options.get("stream")}
    results = call(op, functor=word, **arguments, **shared)
    found = dict(zip(sums, results if len(sums) > 1 else [results], strict=True))
    for name, reductions in sums.items():
        for turn, (dims, keepdims) in enumerate(reductions, 1):
            dtype = forward.tensors[name].dtype if turn == len(reductions) else None
            found[name] = call(
                "reduce", "sum", found[name], dims, keepdims=keepdims, out_dtype=dtype, **shared
            )
    return tuple(found.get(operand.name) for operand in operator.inputs)


def _varies(forward: Problem, operand: Operand) -> bool:
    spec = forward.tensors.get(operand.name)
    return spec is not None and spec.dtype in REALS and not operand.table and not operand.listed


def _given(forward: Problem, gradients: Any) -> dict[str, Any]:
    listed = gradients if isinstance(gradients, tuple | list) else [gradients]
    names = [operand.name for operand in forward.outputs]
    if len(listed) != len(names) or all(gradient is None for gradient in listed):
        raise InputError(
            f"backward needs a gradient or None for each of ({', '.join(names)}), and at least one gradient"
        )
    given = {name: gradient for name, gradient in zip(names, listed, strict=True) if gradient is not None}
    for name, gradient in given.items():
        shape = spec_of(f"the gradient of {name}", gradient).shape
        if shape != forward.tensors[name].shape:
            raise InputError(
                f"the gradient of {name} must have shape {forward.tensors[name].shape}; it has {shape}"
            )
    return given


def _sums(forward: Problem, operand: Operand) -> list[Sum]:
    """The reductions that take terms of the full shape to an input's shape."""
    space = forward.space
    shape = forward.tensors[operand.name].shape
    if operand.spans != "weights" and shape == space.shape_of(operand):
        return []
    rank = len(space.shape)
    own: Sequence[int] = space.kept if operand.spans == "kept" else space.weights
    if operand.spans == "all" or len(shape) == rank:
        own = range(rank - len(shape), rank)
    broadcast = tuple(axis for axis, length in zip(own, shape, strict=True) if length == 1)
    absent = tuple(axis for axis in range(rank) if axis not in own)
    return [(dims, keepdims) for dims, keepdims in ((broadcast, True), (absent, False)) if dims] or [
        ((), True)
    ]
