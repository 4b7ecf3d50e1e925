"""A formula as a function, with its backward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ckgen.errors import InputError
from ckgen.ops.formulas import Formula, define, formula_named, restore
from ckgen.ops.gradients import backward_of
from ckgen.ops.operator import Operand
from ckgen.problems.problem import Problem, problem
from ckgen.runtime.dispatch import call, dispatch
from ckgen.tensors import spec_of
from ckgen.tensors.dtypes import REALS

_SETTINGS = ("dims", "out_dtype", "compute_dtype")


@dataclass(frozen=True)
class FormulaFunction:
    definition: Formula

    @property
    def name(self) -> str:
        """Its operator's name, for `ckgen.problem`, `ckgen.reference`, workload rows and the command line."""
        return self.definition.name

    def __call__(
        self,
        /,
        *inputs: Any,
        dims: int | tuple[int, ...] = -1,
        out: Any = None,
        out_dtype: Any = None,
        compute_dtype: Any = None,
        stream: Any = None,
        **named: Any,
    ) -> Any:
        """`named` has parameters, and any inputs that are not given in order."""
        definition = self._registered()
        settings = (dims, out_dtype, compute_dtype)
        if len(inputs) == len(definition.inputs):
            return dispatch(definition.name, inputs, _SETTINGS, settings, named, None, out, stream)
        options = dict(zip(_SETTINGS, settings, strict=True))
        return call(definition.name, *inputs, **named, **options, out=out, stream=stream)

    def backward(
        self,
        gradients: Any,
        /,
        *inputs: Any,
        dims: int | tuple[int, ...] = -1,
        compute_dtype: Any = None,
        stream: Any = None,
        **params: float,
    ) -> tuple[Any, ...]:
        """Each input's gradient, or None for a table or integers, from the outputs' `gradients`.

        Those are a tensor, or a tuple with None for an output that has none.
        """
        definition = self._registered()
        forward = problem(definition.name, *inputs, dims=dims, compute_dtype=compute_dtype, **params)
        given = _given(forward, gradients)
        reals = [o for o in forward.operator.inputs if forward.dtypes[o.role] in REALS and not o.table]
        sums = {operand.name: _sums(forward, operand) for operand in reals}
        wanted = tuple((name, forward.dtypes["compute"] if sums[name] else None) for name in sums)
        if not wanted:
            raise InputError(f"{definition.name} has no input of reals, and so no gradient")
        options = {"compute_dtype": forward.dtypes["compute"], "stream": stream}
        function = _backward(definition, tuple(given), wanted)
        results = function(*inputs, *given.values(), dims=dims, **options, **params)
        found = dict(zip(sums, results if len(sums) > 1 else [results], strict=True))
        for name, reductions in sums.items():
            for turn, (axes, keepdims) in enumerate(reductions, 1):
                dtype = forward.dtypes[name] if turn == len(reductions) else None
                found[name] = call(
                    "reduce", "sum", found[name], axes, keepdims=keepdims, out_dtype=dtype, **options
                )
        return tuple(found.get(name) for name, _ in definition.inputs)

    def _registered(self) -> Formula:
        current = formula_named(self.definition.name)
        if current is not self.definition and current != self.definition:  # another has taken its name
            restore(self.definition)
        return self.definition


@lru_cache(maxsize=256)
def _backward(
    definition: Formula, given: tuple[str, ...], wanted: tuple[tuple[str, str | None], ...]
) -> FormulaFunction:
    return FormulaFunction(backward_of(definition, given, dict(wanted)))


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


def _sums(forward: Problem, operand: Operand) -> list[tuple[tuple[int, ...], bool]]:
    """The axes and `keepdims` of each sum that takes terms of the full shape to an input's shape."""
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
    return [(axes, keepdims) for axes, keepdims in ((broadcast, True), (absent, False)) if axes]


def formula(
    name: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, Any],
    body: str,
    params: Mapping[str, float] | None = None,
) -> FormulaFunction:
    """Defines an operator from a few assignments, and gives it as a function. See docs/formulas.md.

    `inputs` maps each name to "all", "weights", "kept" or "table". `outputs` maps each name to a dtype, or to
    the input whose dtype it has. `params` are run-time numbers, with their defaults.
    """
    return FormulaFunction(define(name, inputs, outputs, body, params))
