"""The calls that give a derived gradient: a variant of the operator, and sums of the terms that it writes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ckgen.calls.dispatch import call
from ckgen.calls.sites import MOST_SITES, Scalars, Site, site_of
from ckgen.errors import InputError
from ckgen.operators.gradients import check_differentiable
from ckgen.operators.operand import Operand
from ckgen.operators.options import Gradient, Options
from ckgen.problems.problem import Problem
from ckgen.tensors import spec_of
from ckgen.tensors.aliases import StreamLike, Tensor
from ckgen.tensors.specs import TensorSpec

Tensors = Mapping[str, Tensor]  # by operand
Sum = dict[str, Any]  # the keywords of a reduction


@dataclass(frozen=True)
class Derivation:
    site: Site
    inputs: Sequence[str]  # the forward call's that the site takes, before the outputs' gradients
    seeds: Sequence[str]  # the outputs whose gradients it takes
    scalars: Sequence[str]  # the forward operator's
    sums: Mapping[str, Sequence[Sum]]  # for each input that gets a gradient

    def run(self, inputs: Tensors, scalars: Scalars, seeds: Tensors, stream: StreamLike) -> dict[str, Tensor]:
        tensors = (*map(inputs.get, self.inputs), *map(seeds.get, self.seeds))
        named = dict(zip(self.scalars, scalars, strict=True))
        own = tuple([named.get(name, default) for name, default in self.site.operator.scalars.items()])
        results = self.site.run(tensors, own, None, stream)
        found = dict(zip(self.sums, results if len(self.sums) > 1 else [results], strict=True))
        for name, sums in self.sums.items():
            for keywords in sums:
                found[name] = call("reduce", "sum", found[name], **keywords, stream=stream)
        return found


def derivation(
    site: Site, inputs: Tensors, scalars: Scalars, seeds: Collection[str], needed: Collection[str]
) -> Derivation:
    """For the inputs that are `needed`, from the gradients of the outputs in `seeds`."""
    options = site.operator.options.differentiated(dict(zip(site.operator.scalars, scalars, strict=True)))
    key = (site, options, tuple(map(_kind, inputs.items())), tuple(seeds), tuple(needed))
    try:
        hash(key)
    except TypeError:  # A tracer's lengths are symbols.
        return _derivation.__wrapped__(*key)
    return _derivation(*key)


def _kind(named: tuple[str, Tensor]) -> tuple[str, Sequence[int], object]:
    name, tensor = named
    described = tensor if hasattr(tensor, "shape") and hasattr(tensor, "dtype") else spec_of(name, tensor)
    return name, described.shape, described.dtype


@lru_cache(maxsize=MOST_SITES)
def _derivation(
    site: Site, options: Options, kinds: tuple[Any, ...], seeds: tuple[str, ...], needed: tuple[str, ...]
) -> Derivation:
    check_differentiable(site.operator)
    assert site.operator.variant
    specs = {name: TensorSpec(shape, dtype) for name, shape, dtype in kinds}
    inputs = tuple(operand.name for operand in site.inputs if not operand.updated)
    if set(needed) - set(inputs):
        raise InputError(f"the old value of {site.operator.name}'s output has no derived gradient")
    forward = site_of(site.operator.variant(options), site.settings, inputs).problem(specs)
    operator = forward.operator
    assert operator.variant
    sums = {operand.name: _sums(forward, operand) for operand in operator.inputs if operand.name in needed}
    given = "".join("1" if operand.name in seeds else "0" for operand in operator.outputs)
    wanted = "".join("n" if o.name not in sums else "t" if sums[o.name] else "d" for o in operator.inputs)
    gradient = operator.variant(Gradient(operator.options, given, wanted))
    own = tuple(operand.name for operand in gradient.inputs[len(operator.inputs) :])
    settings = {**forward.keywords, "compute_dtype": forward.dtypes["compute"]}
    ordered = [operand.name for operand in operator.outputs if operand.name in seeds]
    return Derivation(
        site_of(gradient, settings, inputs + own), inputs, ordered, list(site.operator.scalars), sums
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
    first: Sum = {"dims": broadcast, "keepdims": True, "compute_dtype": forward.dtypes["compute"]}
    second = first | {"dims": absent, "keepdims": False}
    *earlier, last = [keywords for keywords in (first, second) if keywords["dims"]] or [first]
    return [*earlier, last | {"out_dtype": spec.dtype}]
