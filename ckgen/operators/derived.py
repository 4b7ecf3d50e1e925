"""The operator of a program. Its template, kernels, reference and tolerance all follow from the steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import Parameter, Signature
from typing import Any

from ckgen.errors import InputError
from ckgen.language.formula.bodies import Body
from ckgen.language.formula.parts import split_key
from ckgen.language.formula.programs import Program
from ckgen.language.formula.reductions import Array
from ckgen.operators.operator import Operand, Operator, Values
from ckgen.operators.space import Space, axes_of, axis_of, broadcast_shape
from ckgen.tensors.aliases import Axes
from ckgen.tensors.specs import TensorSpec

SpaceOf = Callable[..., Space]


def operator_of(
    name: str, program: Program, operands: Sequence[Operand], space: SpaceOf, has_rows: bool
) -> Operator:
    arguments = program.needed(state.argument for state in program.states)
    early = {split_key(program.steps[index].atom)[0] for index in arguments}
    operands = tuple(replace(o, early=o.spans == "weights" and o.name in early) for o in operands)

    def reference(v: Values) -> dict[str, Array]:
        return v._evaluator.assembled(program, bare.result_keys, v._evaluator.results(program, vars(v)))

    def magnitudes(v: Values) -> dict[str, Array]:
        errors = [error / v._tolerance for error in v._evaluator.errors(program, vars(v), v._tolerance)]
        return v._evaluator.assembled(program, bare.result_keys, errors)

    bare = Operator(
        name, "ops/formula.hip", operands, space, reference, magnitudes=magnitudes, program=program
    )
    return replace(bare, kernels=_kernels(bare, has_rows), backward=False, takes_integers=True)


def _kernels(operator: Operator, has_rows: bool) -> tuple[str, ...]:
    """A later stage needs the whole row in one launch, and a table needs each row's weights read apart."""
    if not has_rows:
        return ("map",) if operator.has_parts else ("map", "tile")
    is_plain = not operator.has_parts and not any(o.table or o.listed for o in operator.operands)
    is_able = {
        "row": True,
        "packed": is_plain and not operator.group,
        "column": is_plain and not operator.group and operator.stages == 1,
        "sweep": True,
        "split": not operator.group and operator.stages == 1,
    }
    return tuple(kernel for kernel in is_able if is_able[kernel])


def with_parts(operands: Sequence[Operand], body: Body) -> list[Operand]:
    return [replace(operand, parts=body.parts.get(operand.name, ())) for operand in operands]


def needs_rows(program: Program, operands: Sequence[Operand]) -> bool:
    """False where a flat walk will do."""
    pieces = [piece for operand in operands for piece in operand.pieces]
    return (
        any(piece.spans == "kept" or piece.table or piece.is_paired for piece in pieces)
        or program.stages > 0
        or program.uses("index", "count", "index_along", "count_along", "group_max")
    )


def with_signature(space: SpaceOf, inputs: Sequence[Operand], defaults: Mapping[str, Any]) -> SpaceOf:
    """The tensors may be given in order, and all else by name."""
    tensors = []
    default: object = Parameter.empty
    for operand in inputs:
        default = default if operand.fill is None else None  # Python allows no required one after that
        tensors.append(Parameter(operand.name, Parameter.POSITIONAL_OR_KEYWORD, default=default))
    named = [Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
    space.__signature__ = Signature([*tensors, *named])  # type: ignore[attr-defined]
    return space


def space_of(
    program: Program, operands: Sequence[Operand], tensors: Mapping[str, TensorSpec], dims: Axes
) -> Space:
    """The full-size inputs among `tensors` broadcast, and `dims` make a row."""
    full = [o for o in operands if o.spans == "all" and not o.output and o.name in tensors]
    shape = broadcast_shape({operand.name: _halved(operand, tensors[operand.name]) for operand in full})
    has_rows = needs_rows(program, operands)
    has_parts = any(operand.parts for operand in operands)
    if not has_rows and not has_parts and all(operand.spans != "weights" for operand in operands):
        return Space(shape, broadcast=True)
    whole = TensorSpec(shape, "f32")
    axes = axes_of("dims", dims, whole)
    if (has_parts or program.group) and axes != (len(shape) - 1,):
        raise InputError(f"parts and groups lie along the last axis alone; dims are {axes} of {shape}")
    for axis in map(int, program.atoms("count_along")):
        axis_of("count_along", axis, whole)
    for axis in map(int, program.atoms("index_along")):
        if axis_of("index_along", axis, whole) in axes:
            raise InputError(f"index_along({axis}) must name a kept axis, but dims are {axes}; write index")
    has_places = program.uses("argmax", "argmin")
    if has_places and any(shape[axis] == 0 for axis in axes):
        raise InputError(f"a row of no elements has no extreme: the shape is {shape} and dims are {axes}")
    return Space(
        shape,
        reduced=axes if has_rows else (),
        weights=axes,
        broadcast="all",
        any_order=not has_places and not program.uses("index"),
        cut=shape[-1] if has_parts else 0,
        listed=-(-shape[-1] // program.group) if program.group else 0,
    )


def _halved(operand: Operand, spec: TensorSpec) -> TensorSpec:
    if not operand.parts:
        return spec
    if not spec.shape or spec.shape[-1] % 2:
        raise InputError(f"{operand.name} is cut in two, so its last axis must be even; it has {spec.shape}")
    return TensorSpec((*spec.shape[:-1], spec.shape[-1] // 2), spec.dtype)
