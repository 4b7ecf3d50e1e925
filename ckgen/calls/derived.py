"""The call that gives a derived gradient. It is one of a variant of the forward call's operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ckgen.calls.dispatch import call
from ckgen.calls.registries import is_offered, on_use
from ckgen.calls.sites import MOST_SITES, Scalars, Site, site_of
from ckgen.errors import InputError
from ckgen.operators.gradients import check_differentiable, value_outputs
from ckgen.operators.operand import Operand
from ckgen.operators.operator import Operator
from ckgen.operators.options import Gradient, Options
from ckgen.operators.plan_parts import can_be_split, is_tied_to_rows, results_of
from ckgen.problems.problem import Problem
from ckgen.tensors import spec_of
from ckgen.tensors.aliases import StreamLike, Tensor
from ckgen.tensors.arguments import dtype_of, shape_of
from ckgen.tensors.specs import TensorSpec

Tensors = Mapping[str, Tensor]  # by operand
Sum = Callable[..., Tensor]  # It adds up some terms, and takes a stream.


class Wanted(NamedTuple):
    """Which gradients of a call are wanted, and from which."""

    site: Site
    options: Options  # of the variant whose program is differentiated
    seeds: tuple[str, ...]  # the outputs whose gradients are given
    needed: tuple[str, ...]  # the inputs whose gradients are wanted


@dataclass(frozen=True)
class Derivation:
    wanted: Wanted
    site: Site  # It takes the forward call's inputs, then the gradients of `seeds`, and then `values`.
    seeds: Sequence[str]  # These two are outputs of the forward call.
    values: Sequence[str]
    sums: Mapping[str, Sequence[Sum]]  # for each input that gets a gradient, what follows the site's call
    # For an input, an output or an earlier input whose gradient it shares if they have one shape and dtype.
    twins: Mapping[str, str]

    def shared(self, tensors: Tensors, seeds: Tensors) -> tuple[dict[str, str], Wanted]:
        """The `twins` that hold for these tensors, and what is left to compute."""
        twins = {name: twin for name, twin in self.twins.items() if _are_alike(name, twin, tensors, seeds)}
        return twins, self.wanted._replace(needed=tuple(n for n in self.wanted.needed if n not in twins))

    def inputs(self, tensors: Tensors, seeds: Tensors) -> tuple[Tensor, ...]:
        read = map(tensors.get, self.wanted.site.read_inputs)
        return (*read, *map(seeds.get, self.seeds), *map(tensors.get, self.values))

    def run(self, tensors: Tensors, scalars: Scalars, seeds: Tensors, stream: StreamLike) -> Tensors:
        forward, options, _, needed = self.wanted
        twins, rest = self.shared(tensors, seeds) if self.twins else ({}, self.wanted)
        if twins:
            others = derived(rest, tensors).run(tensors, scalars, seeds, stream) if rest.needed else {}
            return {name: {**seeds, **others}[twins.get(name, name)] for name in needed}
        if options is not forward.operator.options:
            named = dict(zip(forward.operator.scalars, scalars, strict=True))
            scalars = tuple(named.get(name, default) for name, default in self.site.operator.scalars.items())
        results = self.site.run(self.inputs(tensors, seeds), scalars, None, stream)
        found = dict(zip(self.sums, results if len(self.sums) > 1 else [results], strict=True))
        for name, sums in self.sums.items():
            for add_up in sums:
                found[name] = add_up(found[name], stream=stream)
        return found


def derived(wanted: Wanted, tensors: Tensors) -> Derivation:
    return _summing(wanted) or _with_terms(wanted, tensors)


def _are_alike(name: str, twin: str, tensors: Tensors, seeds: Tensors) -> bool:
    own, other = tensors[name], seeds[twin] if twin in seeds else tensors[twin]
    return own is other or (shape_of(own) == shape_of(other) and dtype_of(own) == dtype_of(other))


def _forward(wanted: Wanted) -> Operator:
    operator = wanted.site.operator
    check_differentiable(operator)
    if set(wanted.needed) - set(wanted.site.read_inputs):
        raise InputError(f"the old value of {operator.name}'s output has no derived gradient")
    assert operator.variant
    return operator.variant(wanted.options)


def _derivation(wanted: Wanted, marks: Mapping[str, str], sums: Mapping[str, Sequence[Sum]]) -> Derivation:
    """`marks` has a letter of Gradient.wanted for each input that is needed."""
    site = wanted.site
    forward = _forward(wanted)
    assert forward.variant
    values = value_outputs(forward)
    given = "".join(str((o.name in wanted.seeds) + 2 * (o.name in values)) for o in forward.outputs)
    options = Gradient(forward.options, given, "".join(marks.get(o.name, "n") for o in forward.inputs))
    gradient = forward.variant(options)
    own = tuple(operand.name for operand in gradient.inputs[len(forward.inputs) :])
    settings = {key: site.settings.get(key) for key in (*site.operator.settings, "compute_dtype")}
    seeds = [operand.name for operand in forward.outputs if operand.name in wanted.seeds]
    ordered = {o.name: sums.get(o.name, ()) for o in forward.inputs if o.name in marks}
    twins = _twins(gradient, dict(zip(own, seeds, strict=False)), list(ordered)) if not sums else {}
    return Derivation(
        wanted, site_of(gradient, settings, site.read_inputs + own), seeds, values, ordered, twins
    )


def _twins(gradient: Operator, seeds: Mapping[str, str], needed: Sequence[str]) -> dict[str, str]:
    """`seeds` has the forward output for each of the gradient's inputs that is a seed."""
    assert gradient.program
    spans = {operand.name: operand.spans for operand in gradient.inputs}
    steps = enumerate(gradient.program.steps)
    first: dict[object, str] = {
        (spans[step.atom], index): seeds[step.atom]
        for index, step in steps
        if step.kind == "input" and step.atom in seeds
    }
    results = zip(needed, results_of(gradient).items(), strict=True)
    found = {name: first.setdefault((operand.spans, *own), name) for name, (operand, own) in results}
    return {name: twin for name, twin in found.items() if twin != name}


@lru_cache(maxsize=MOST_SITES)
def _summing(wanted: Wanted) -> Derivation | None:
    """A variant that sums each gradient onto its input's shape, unless a build has the other kind."""
    derivation = _derivation(wanted, dict.fromkeys(wanted.needed, "s"), {})
    gradient = derivation.site.operator
    assert gradient.program
    is_able = can_be_split(gradient) and not is_tied_to_rows(gradient, gradient.program)
    offered = partial(is_offered, gradient.name)
    has_other = not offered(gradient.options.word) and offered(Gradient.prefix(wanted.options))
    return derivation if is_able and not has_other else None


def _with_terms(wanted: Wanted, tensors: Tensors) -> Derivation:
    """A variant that writes a broadcast input's terms at full size. `reduce` then sums them."""
    key = (wanted, tuple(_kind(name, tensors[name]) for name in wanted.site.read_inputs))
    try:
        hash(key)
    except TypeError:  # A tracer's lengths are symbols.
        return _for_shapes.__wrapped__(*key)
    return _for_shapes(*key)


def _kind(name: str, tensor: Tensor) -> tuple[str, Sequence[int], object]:
    described = tensor if hasattr(tensor, "shape") and hasattr(tensor, "dtype") else spec_of(name, tensor)
    return name, described.shape, described.dtype


@lru_cache(maxsize=MOST_SITES)
def _for_shapes(wanted: Wanted, kinds: tuple[Any, ...]) -> Derivation:
    site = wanted.site
    specs = {name: TensorSpec(shape, dtype) for name, shape, dtype in kinds}
    forward = site_of(_forward(wanted), site.settings, site.read_inputs).problem(specs)
    sums = {o.name: _sums(forward, o) for o in forward.operator.inputs if o.name in wanted.needed}
    derivation = _with_sums(wanted, sums)
    if not derivation.site.operator.kernels:  # The images' terms cannot be added up as they are made.
        images = (o.name for o in forward.operator.inputs if o.is_image and o.name in sums)
        derivation = _with_sums(wanted, sums | {name: [_onto_image(forward, name)] for name in images})
    return replace(derivation, site=derivation.site.changed(compute_dtype=forward.dtypes["compute"]))


on_use.append(_summing.cache_clear)


def _with_sums(wanted: Wanted, sums: Mapping[str, Sequence[Sum]]) -> Derivation:
    return _derivation(wanted, {name: "t" if own else "d" for name, own in sums.items()}, sums)


def _onto_image(forward: Problem, name: str) -> Sum:
    spec, slides = forward.tensors[name], forward.space.window
    return partial(
        call,
        "column_to_image",
        shape=(-1, *map(int, spec.shape[1:])),
        window=[slide.size for slide in slides],
        stride=[slide.stride for slide in slides],
        padding=[(slide.before, int(slide.padded_length - slide.before - slide.length)) for slide in slides],
        dilation=[slide.dilation for slide in slides],
        out_dtype=spec.dtype,
    )


def _sums(forward: Problem, operand: Operand) -> list[Sum]:
    """The reductions that take terms of the full shape to an input's shape and dtype."""
    space = forward.space
    spec = forward.tensors[operand.name]
    if operand.spans != "weights" and spec.shape == space.shape_of(operand):
        return []
    if space.split and operand.spans == "kept":
        raise InputError(f"{operand.name} is broadcast over groups, and so has no derived gradient")
    rank = len(space.shape)
    own: Sequence[int] = space.full_axes(space.kept if operand.spans == "kept" else space.weights)
    if operand.spans == "all" or len(spec.shape) == rank:
        own = range(rank - len(spec.shape), rank)
    own = space.axes.get(operand.name, own) if operand.spans == "weights" else own
    broadcast = tuple(axis for axis, length in zip(own, spec.shape, strict=False) if length == 1)
    absent = tuple(axis for axis in range(rank) if axis not in own)
    first = {"dims": broadcast, "keepdims": True, "compute_dtype": forward.dtypes["compute"]}
    second = first | {"dims": absent, "keepdims": False}
    *earlier, last = [keywords for keywords in (first, second) if keywords["dims"]] or [first]
    return [partial(call, "reduce", "sum", **own) for own in (*earlier, last | {"out_dtype": spec.dtype})]
