"""A call of an operator, checked and described without its memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ckgen.errors import InputError
from ckgen.operators.addressing import Dense
from ckgen.operators.definition import DTYPE_OPTIONS
from ckgen.operators.operand import TAP, Operand
from ckgen.operators.operator import Operator
from ckgen.operators.roles import check_integers, complete_dtypes
from ckgen.operators.space import Space
from ckgen.operators.table import ELEMENTWISE, bind, find_operator
from ckgen.operators.windows import Columns
from ckgen.problems.scalars import check_range, check_scalars
from ckgen.problems.terms import MAX_RANK, Terms
from ckgen.problems.weight_sums import weight_sums_call
from ckgen.tensors import spec_of
from ckgen.tensors.aliases import Results, Tensor
from ckgen.tensors.arguments import naming
from ckgen.tensors.dtypes import category, dtype_name
from ckgen.tensors.overlap import overlaps_itself
from ckgen.tensors.specs import TensorSpec, dense_strides


@dataclass(frozen=True, eq=False)
class Problem:
    operator: Operator = field(repr=False)
    space: Space = field(repr=False)
    tensors: Mapping[str, TensorSpec]  # the inputs that are present, then the outputs
    dtypes: Mapping[str, str]  # by role
    scalars: Mapping[str, float]
    keywords: Mapping[str, Any]  # the function's other arguments, as given
    batch_invariant: bool = False
    # In a part, the plan's own names for some tensors. An empty name is for a scalar that keeps its value.
    sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def op(self) -> str:
        return self.operator.name

    @property
    def functor(self) -> str | None:
        return self.operator.functor

    @property
    def epilogue(self) -> str | None:
        return self.operator.epilogue.name if self.operator.epilogue else None

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """The operands that this call passes or makes."""
        return tuple(operand for operand in self.operator.operands if operand.name in self.tensors)

    @cached_property
    def outputs(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.operands if operand.output)

    @cached_property
    def views(self) -> dict[str, tuple[tuple[int, ...], tuple[int, ...]]]:
        """Each tensor's lengths and strides along the axes of the space."""
        return {o.name: self.space.view(o, self.tensors[o.name]) for o in self.operands}

    @cached_property
    def terms(self) -> Terms:
        operands = self.operator.kernel_operands(self.dtypes)
        strides = {operand.field: self._strides(operand) for operand in operands}
        return Terms(self.space, operands, self.tensors, strides, self.batch_invariant)

    def _strides(self, piece: Operand) -> tuple[int, ...]:
        """A piece's strides along the axes of the space."""
        absent = (0,) * len(self.space.lengths)
        spanning = self.views[piece.name][1] if piece.name in self.views else absent
        return piece.addressing.strides(spanning, self.space)

    @cached_property
    def shared(self) -> dict[Any, Any]:
        """What instances and the heuristic have worked out about this problem so far."""
        return {}

    @cached_property
    def needed_dtypes(self) -> dict[str, str]:
        """The roles that an instance must match: all but those of tensors that its kernel never sees."""
        seen = (*self.operator.kernel_operands(self.dtypes), *(o for o in self.operands if o.is_idle))
        roles = {operand.role for operand in seen if operand.name in self.tensors}
        return {role: dtype for role, dtype in self.dtypes.items() if role in roles or role == "compute"}

    @property
    def tile_dtypes(self) -> dict[str, str]:
        """The dtypes from which a tile makes an instance for it. The lead's comes first."""
        role = self.operator.lead.role
        return {role: self.dtypes[role]} | self.needed_dtypes

    def needs_old_value(self, operand: Operand) -> bool:
        """Whether an output is blended into, or written only in part."""
        return operand.is_scattered or bool(operand.prior and self.scalars[operand.prior])

    @property
    def has_work(self) -> bool:
        """Whether there is anything to write, apart from weight gradients."""
        has_rows = all(self.space.lengths[axis] for axis in self.space.kept)
        written = (o for o in self.operands if o.written and o.spans != "weights")
        return any(self.tensors[o.name].size and (has_rows or not o.is_scattered) for o in written)

    @cached_property
    def weight_axes(self) -> tuple[int, ...]:
        """The axes that weight gradients are summed over."""
        for operand in self.outputs:
            if operand.spans == "weights":
                return tuple(axis for axis, length in enumerate(self.views[operand.name][0]) if length == 1)
        return self.space.reduced

    @cached_property
    def summed_axes(self) -> dict[str, tuple[int, ...]]:
        """For each output that is summed onto a broadcast shape, the axes of that sum."""
        space = self.space
        found = {}
        for operand in (o for o in self.outputs if o.is_summed or o.spans == "weights"):
            lengths = self.views[operand.name][0]
            axes = space.kept if operand.spans == "kept" else range(len(lengths))
            found[operand.name] = tuple(axis for axis in axes if lengths[axis] == 1 != space.lengths[axis])
        return found

    @cached_property
    def sums_weights(self) -> bool:
        """Whether it asks for an output that is a sum over the rows."""
        return any(operand.spans == "weights" for operand in self.outputs)

    @cached_property
    def second_reduction(self) -> "Problem | None":
        """The problem, over the same memory, that gives this one's weight gradients."""
        if not (self.sums_weights and self.operator.weight_sums):
            return None
        try:
            operator = find_operator(self.operator.weight_sums, epilogue=self.operator.epilogue)
            arguments = weight_sums_call(self, operator) | {"compute_dtype": self.dtypes["compute"]}
            return unranked_problem(operator, arguments, self.batch_invariant)
        except InputError as error:
            raise InputError(
                f"{error} ({self.op} names {self.operator.weight_sums} in weight_sums)"
            ) from None

    def __str__(self) -> str:
        name = " ".join(filter(None, (self.op, self.functor, self.epilogue and f"+ {self.epilogue}")))
        spec = self.tensors[self.operator.lead.name]
        strides = f" with strides {spec.strides}" if spec.strides != dense_strides(spec.shape) else ""
        keywords = "".join(f", {key}={value}" for key, value in self.keywords.items())
        return f"{name} of {spec.dtype} {spec.shape}{strides}{keywords}"


def problem(op: str, /, *args: Any, **kwargs: Any) -> Problem:
    """Describes a call of `ckgen.<op>`. A TensorSpec may stand in for any tensor."""
    bound = bind(op, args, kwargs)
    return problem_for(bound.operator, bound.arguments | bound.shared)


def problem_for(operator: Operator, arguments: Mapping[str, Any]) -> Problem:
    """As `problem`, with an operator's own arguments and the shared ones by name."""
    result = unranked_problem(operator, arguments)
    if (rank := len(result.space.shape)) > MAX_RANK:
        raise InputError(f"{operator.lead.name} may have {MAX_RANK} axes; it has {rank}")
    return result


def given_outputs(out: Results, outputs: tuple[Operand, ...]) -> tuple[Tensor, ...]:
    """`out=` as one entry for each output; None where it is to be allocated."""
    given = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(given) > len(outputs):
        names = ", ".join(operand.name for operand in outputs)
        raise InputError(f"out has {len(given)} entries, but the results are ({names})")
    return given + (None,) * (len(outputs) - len(given))


def unranked_problem(
    operator: Operator, arguments: Mapping[str, Any], batch_invariant: bool = False
) -> Problem:
    """It may have more axes than a user's tensors, as the second reduction of a groupnorm does."""
    names = [o.name for o in operator.inputs if arguments.get(o.name) is not None or o.fill is None]
    tensors = {name: spec_of(name, arguments.get(name)) for name in names}
    keywords = {key: value for key, value in arguments.items() if key in operator.settings}
    for key, value in keywords.items():
        if isinstance(operator.settings[key], bool) and not isinstance(value, int | np.bool_ | None):
            raise InputError(f"{key} must be True or False; it is {value!r:.80}")
    operator = operator.fitted(tensors | keywords)
    inputs = [operand for operand in operator.inputs if operand.name in tensors]
    for operand in inputs:
        if operator.program and operand.variant and operand.fill is not None:
            raise InputError(f"this variant of {operator.name} takes no {operand.name}")
    space = operator.space_for(tensors | keywords)
    views = {operand.name: space.view(operand, tensors[operand.name]) for operand in inputs}

    outputs = operator.outputs_for(tensors | keywords)
    given = zip(outputs, given_outputs(arguments.get("out"), outputs), strict=True)
    out = {
        o.name: spec_of(o.name, arguments[o.name]) for o in outputs if o.is_scattered and o.name in arguments
    }
    out |= {o.name: spec_of(o.label, tensor) for o, tensor in given if tensor is not None}
    dtypes = _dtypes(operator, outputs, tensors | out, arguments, space)

    model = next(
        (tensors[o.name] for o in inputs if o.spans == "all" and views[o.name][0] == space.lengths), None
    )
    for o in outputs:
        shape = tensors[o.like].shape if o.like in tensors else space.shape_of(o)
        if o.onto is not None:
            shape = space.shape_onto(o)
        if o.spans == "weights" and operator.is_derived and not o.like and o.name in out:
            shape = out[o.name].shape  # A part of a plan sums onto any shape that its kernel can.
        if o.name in out:
            shape = (*out[o.name].shape[: o.addressing.indexed], *shape[o.addressing.indexed :])
        if o.name in out and out[o.name].shape != shape:
            raise InputError(f"{o.label} must have shape {shape}; it has {out[o.name].shape}")
        is_alike = o.spans == "all" and not o.is_table and not space.dense
        follows = model if model and is_alike and model.shape == shape else None
        if space.window and not isinstance(o.addressing, Columns):
            lead = operator.lead
            follows = _of_rank(len(shape), tensors[lead.name], *views[lead.name])
        if o.like in tensors and operator.is_derived:
            follows = tensors[o.like]
        tensors[o.name] = out.get(o.name) or allocated(shape, dtypes[o.role], follows)
        if type(o.addressing) is not Dense:  # It may ask more of its tensor than a shape.
            space.view(o, tensors[o.name])
    for o in (*inputs, *outputs):
        if (o.updated or o.name in out) and overlaps_itself(tensors[o.name]):
            raise InputError(f"{o.label} is written, but its strides {tensors[o.name].strides} overlap")
    scalars = check_scalars(operator.scalars, {k: v for k, v in arguments.items() if k in operator.scalars})
    check_range(scalars, dtypes["compute"])
    check_integers(operator, dtypes)
    return Problem(operator, space, tensors, dtypes, scalars, keywords, batch_invariant)


def _of_rank(rank: int, spec: TensorSpec, lengths: tuple[int, ...], strides: tuple[int, ...]) -> TensorSpec:
    """The tensor if it has that rank, and else so many axes of its view along the space."""
    return spec if len(spec.shape) == rank else TensorSpec(lengths[:rank], spec.dtype, strides[:rank])


def option_roles(operator: Operator) -> dict[str, str]:
    """The role whose dtype each of DTYPE_OPTIONS sets."""
    return dict(zip(DTYPE_OPTIONS, (operator.outputs[0].role, "compute", "stats", "scale"), strict=True))


def _dtypes(
    operator: Operator,
    outputs: tuple[Operand, ...],
    tensors: Mapping[str, TensorSpec],
    options: Mapping[str, Any],
    space: Space,
) -> dict[str, str]:
    """Every role's dtype, from the tensors that are given and the dtype options."""
    named = {o.role: o.default for o in outputs if o.kind == "index"}
    if prod(slide.size for slide in space.window) > 256:
        named |= {o.role: "i32" for o in outputs if o.role == TAP}
    for key, role in option_roles(operator).items():
        if options.get(key) is not None and key not in tensors:
            with naming(key):
                named[role] = dtype_name(options[key])
    for o in (*operator.inputs, *outputs):
        if (spec := tensors.get(o.name)) and named.setdefault(o.role, spec.dtype) != spec.dtype:
            raise InputError(f"{o.label} must have dtype {named[o.role]}; it has {spec.dtype}")
    if operator.name == ELEMENTWISE:  # as in PyTorch, an input with no axes widens only the result's category
        ranked = {o.role: named[o.role] for o in operator.inputs if tensors[o.name].shape}
        highest = max(category(named[o.role]) for o in operator.inputs)
        if len(ranked) < len(operator.inputs) and highest in map(category, ranked.values()):
            stand_in = next(iter(ranked.values()))
            like = complete_dtypes(operator, {o.role: stand_in for o in operator.inputs} | ranked)
            named.setdefault(outputs[0].role, like[outputs[0].role])
    return complete_dtypes(operator, named)


def allocated(shape: tuple[int, ...], dtype: str, model: TensorSpec | None) -> TensorSpec:
    """A dense tensor in the memory order of `model`. Axes that it does not order keep their places."""
    order = list(range(len(shape)))
    if model and len(model.shape) == len(shape):
        moving = [axis for axis in order if shape[axis] > 1 and model.strides[axis]]
        for place, axis in zip(moving, sorted(moving, key=lambda a: -abs(model.strides[a])), strict=True):
            order[place] = axis
    return TensorSpec(shape, dtype, dense_strides(shape, order))
