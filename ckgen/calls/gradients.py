"""The backward pass of any call that a formula computes, or could."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ckgen.calls.dispatch import call
from ckgen.calls.handover import opaque
from ckgen.errors import InputError
from ckgen.operators import find_operator
from ckgen.operators.families import Arguments, family_of
from ckgen.operators.formulas import formula_of
from ckgen.operators.functors import Functor
from ckgen.operators.gradients import check_differentiable, gradient_word
from ckgen.operators.operator import Operand
from ckgen.problems.problem import Problem, bind, problem
from ckgen.tensors import spec_of
from ckgen.tensors.aliases import Results, StreamLike, Tensor
from ckgen.tensors.dtypes import REALS
from ckgen.tensors.specs import TensorSpec

Tensors = Mapping[str, Tensor]  # by operand
Sum = dict[str, Any]  # the keywords of a reduction


@dataclass(frozen=True)
class Derived:
    """A call that gives gradients, or terms of the full shape, and the sums that those need."""

    op: str
    keywords: Arguments
    seeds: Mapping[str, str]  # its argument for each output's gradient
    sums: Mapping[str, Sequence[Sum]]  # for each input that gets a gradient
    renamed: Mapping[str, str] = field(default_factory=dict)  # its argument for an input, if that differs

    def run(self, inputs: Tensors, gradients: Tensors, stream: StreamLike = None) -> dict[str, Tensor]:
        arguments = {self.renamed.get(name, name): tensor for name, tensor in inputs.items()}
        arguments |= {seed: gradients[name] for name, seed in self.seeds.items()}
        results = call(self.op, **arguments, **self.keywords, stream=stream)
        found = dict(zip(self.sums, results if len(self.sums) > 1 else [results], strict=True))
        for name, sums in self.sums.items():
            for keywords in sums:
                found[name] = call("reduce", name="sum", x=found[name], **keywords, stream=stream)
        return found


@opaque
def backward(op: str, gradients: Results, /, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """From the `gradients` of the results of `ckgen.<op>(*args, **kwargs)`, gives each input's.

    `gradients` is a tensor, or a tuple with None for a result that has none. An input gets None if it is
    absent, a table, or of integers.
    """
    if kwargs.get("out") is not None:
        raise InputError("backward takes no out")
    forward = problem(op, *args, **kwargs)
    operator, keywords, options = bind(op, args, kwargs)
    inputs = {o.name: tensor for o in operator.inputs if (tensor := keywords.pop(o.name, None)) is not None}
    keywords["compute_dtype"] = forward.dtypes["compute"]
    if operator.functor and not operator.functors:
        keywords["functor"] = operator.functor
    given = _given(forward, gradients)
    needed = [o.name for o in operator.inputs if o.name in inputs and _may_vary(o, forward.tensors[o.name])]
    specs = {name: forward.tensors[name] for name in inputs}
    found = derive(operator.name, specs, keywords, given, needed).run(inputs, given, options.get("stream"))
    return tuple(found.get(operand.name) for operand in operator.inputs)


def derive(
    op: str,
    specs: Mapping[str, TensorSpec],
    keywords: Arguments,
    given: Collection[str],
    needed: Collection[str],
) -> Derived:
    """For the inputs that are `needed`, from the gradients of the outputs that are `given`."""
    arguments = {**specs, **keywords}
    if (family := family_of(op)) and "functor" not in keywords:
        arguments = family.lowered((), arguments)
    forward = problem(op, **arguments)
    operator = forward.operator
    if operator.formula:
        return _of_functor(operator.formula, forward, given, needed)
    check_differentiable(operator)
    if set(needed) - {operand.name for operand in operator.inputs}:
        raise InputError(f"the old value of {op}'s output has no derived gradient")
    sums = {operand.name: _sums(forward, operand) for operand in operator.inputs if operand.name in needed}
    word = gradient_word(
        operator,
        "".join("1" if operand.name in given else "0" for operand in operator.outputs),
        "".join("n" if o.name not in sums else "t" if sums[o.name] else "d" for o in operator.inputs),
    )
    own = find_operator(op, word, forward.epilogue).inputs[len(operator.inputs) :]
    seeds = dict(
        zip((o.name for o in operator.outputs if o.name in given), (o.name for o in own), strict=True)
    )
    shared = {
        key: value for key, value in arguments.items() if key not in specs and not key.endswith("_dtype")
    }
    return Derived(op, shared | {"functor": word, "compute_dtype": forward.dtypes["compute"]}, seeds, sums)


def _of_functor(
    functor: Functor, forward: Problem, given: Collection[str], needed: Collection[str]
) -> Derived:
    """Through a formula that says the same, or else one that multiplies by the functor's own derivative."""
    formula = formula_of(functor)
    inputs = dict(zip(functor.inputs, dict(formula.inputs), strict=False))
    outputs = dict(zip((operand.name for operand in forward.outputs), dict(formula.outputs), strict=True))
    keywords: Arguments = dict(zip(dict(formula.params), forward.scalars.values(), strict=True))
    keywords["compute_dtype"] = forward.dtypes["compute"]
    if functor.derivative:
        seeds = dict.fromkeys(given, formula.inputs[-1][0])
        return Derived(formula.name, keywords, seeds, dict.fromkeys(needed, ()), inputs)
    specs = {own: forward.tensors[name] for name, own in inputs.items()}
    inner = derive(formula.name, specs, keywords, [outputs[n] for n in given], [inputs[n] for n in needed])
    seeds = {name: inner.seeds[outputs[name]] for name in given}
    sums = {name: inner.sums[own] for name, own in inputs.items() if name in needed}
    return Derived(inner.op, inner.keywords, seeds, sums, inputs)


def _may_vary(operand: Operand, spec: TensorSpec) -> bool:
    return spec.dtype in REALS and not operand.table and not operand.listed


def _given(forward: Problem, gradients: Results) -> dict[str, Tensor]:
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
    """The reductions that take terms of the full shape to an input's shape and dtype."""
    space = forward.space
    spec = forward.tensors[operand.name]
    if operand.spans != "weights" and spec.shape == space.shape_of(operand):
        return []
    rank = len(space.shape)
    own: Sequence[int] = space.kept if operand.spans == "kept" else space.weights
    if operand.spans == "all" or len(spec.shape) == rank:
        own = range(rank - len(spec.shape), rank)
    broadcast = tuple(axis for axis, length in zip(own, spec.shape, strict=False) if length == 1)
    absent = tuple(axis for axis in range(rank) if axis not in own)
    first: Sum = {"dims": broadcast, "keepdims": True, "compute_dtype": forward.dtypes["compute"]}
    second = first | {"dims": absent, "keepdims": False}
    *earlier, last = [keywords for keywords in (first, second) if keywords["dims"]] or [first]
    return [*earlier, last | {"out_dtype": spec.dtype}]
