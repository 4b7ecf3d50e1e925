"""The call of the operator that another names in `weight_sums`. Operands and scalars are matched by name."""

from dataclasses import replace
from typing import Any

from ckgen.errors import InputError
from ckgen.operators.operator import REQUIRED, Operator
from ckgen.tensors.specs import TensorSpec


def weight_sums_call(first: Any, second: Operator) -> dict[str, Any]:
    """The arguments with which `second` sums over the axes that the weights of the `first` problem lack."""
    if "dims" not in second.keywords:
        raise InputError(f"{second.name} needs the argument dims, for the axes to sum over")
    if lacking := second.scalars.keys() - first.scalars.keys():
        raise InputError(f"{second.name} has the scalar {min(lacking)}, which {first.op} lacks")
    specs = {
        name: replace(first.tensors[name], shape=lengths, strides=strides)
        for name, (lengths, strides) in first.views.items()
    }
    arguments = _inputs(first, second, specs) | {"dims": first.weight_axes}
    wanted = sorted(operand.name for operand in first.outputs if operand.spans == "weights")
    switches = {o.when for o in second.outputs if o.when} - {o.name for o in second.inputs}
    arguments |= {
        switch: any(o.when == switch and o.name in wanted for o in second.outputs) for switch in switches
    }
    outputs = second.outputs_for(arguments)
    if sorted(o.name for o in outputs) != wanted or any(o.spans != "kept" for o in outputs):
        found = ", ".join(f"{o.name} ({o.spans})" for o in outputs)
        raise InputError(
            f"{second.name}'s outputs must be {', '.join(wanted)}, spanning the kept axes; they are {found}"
        )
    for key, default in second.keywords.items():
        if default is REQUIRED and key not in arguments:
            raise InputError(f"{second.name}'s argument {key} needs a default")
    space = second.space_for(arguments)
    if space.reduced != first.weight_axes or space.lengths != first.space.lengths:
        raise InputError(
            f"{second.name}'s space must be {first.space.lengths}, with dims {first.weight_axes} reduced"
        )
    out = (specs[operand.name] for operand in outputs)
    arguments["out"] = tuple(spec if space.keepdims else _along(spec, space.kept) for spec in out)
    return arguments | {name: first.scalars[name] for name in second.scalars}


def _inputs(first: Any, second: Operator, specs: dict[str, TensorSpec]) -> dict[str, Any]:
    """Each input of the second operator; None where it is left out."""
    offered = {operand.name: operand for operand in first.operator.inputs}
    inputs = {}
    for operand in second.inputs:
        name = operand.name
        if operand.updated:
            raise InputError(f"{second.name} would write its input {name}")
        is_needed = operand.when != "epilogue" or first.epilogue
        inputs[name] = specs.get(name) if name in offered and is_needed else None
        if operand.fill is None and inputs[name] is None:
            raise InputError(f"{second.name} needs {name}, which is not an input of this call")
        if name in offered and name not in specs and operand.fill != offered[name].fill:
            raise InputError(
                f"{second.name}'s fill for {name} is {operand.fill}, and not {offered[name].fill}"
            )
    return inputs


def _along(spec: TensorSpec, axes: tuple[int, ...]) -> TensorSpec:
    """The tensor without its other axes, which have length 1."""
    shape = tuple(spec.shape[axis] for axis in axes)
    return replace(spec, shape=shape, strides=tuple(spec.strides[axis] for axis in axes))
