"""The gradient of a call: by its operator's rule, else by a derived kernel, else through its reference.

The first two make more calls, each of which has a gradient in turn. So there are derivatives of every order.
"""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

from ckgen.calls.derived import Wanted, derived
from ckgen.calls.dispatch import call
from ckgen.calls.handover import opaque, to_pytorch
from ckgen.calls.registries import is_offered, on_use
from ckgen.calls.routes import picker, route
from ckgen.calls.sites import MOST_SITES, Scalars, Site, site_of
from ckgen.errors import InputError, UnsupportedProblem
from ckgen.operators.functors import Functor
from ckgen.operators.gradients import check_differentiable, stand_ins, value_outputs
from ckgen.operators.options import Gradient
from ckgen.problems.problem import Problem
from ckgen.tensors import LIBRARIES, spec_of
from ckgen.tensors.aliases import Results, StreamLike, Tensor
from ckgen.tensors.arguments import dtype_of
from ckgen.tensors.dtypes import REALS

Tensors = Mapping[str, Tensor]  # by operand
_ZEROS: Any = Functor("zeros", ("x",), ("0",))


class Forward(NamedTuple):
    """A call whose gradients are wanted."""

    site: Site
    tensors: Tensors  # its inputs, or those of its inputs and results that its rule reads
    scalars: Scalars
    needed: tuple[str, ...]  # the inputs whose gradients are wanted
    stream: StreamLike = None

    def passed(self, *names: str) -> dict[str, Any]:
        """The call's tensors, settings and scalars with these names, as far as it has them."""
        known = dict(zip(self.site.operator.scalars, self.scalars, strict=True))
        known |= self.site.settings
        known |= self.tensors
        return {name: known[name] for name in names if name in known}

    @property
    def epilogue(self) -> tuple[Functor, dict[str, float]] | None:
        """The call's epilogue, with the values of its parameters."""
        if functor := self.site.operator.epilogue:
            own = self.scalars[len(self.scalars) - len(functor.params) :]
            return functor, dict(zip(dict(functor.params), own, strict=True))
        return None


class Saved(NamedTuple):
    """What a call's gradient reads, and the way in which it is then made."""

    names: tuple[str, ...]
    pick: Callable[[tuple[Tensor, ...]], tuple[Tensor, ...]]  # It takes them from the inputs and the results.
    way: Callable[[Forward, Tensors], Tensors]  # It is given the gradients of some outputs too.


@lru_cache(maxsize=MOST_SITES)
def saved_for(site: Site, scalars: Scalars, needed: tuple[str, ...]) -> Saved:
    operator = site.operator
    present = [*site.given, *site.output_names]
    rule = operator.gradient if site is site.for_training else None
    is_outdone = rule and rule.is_roundabout and is_offered(operator.name, Gradient.prefix(operator.options))
    if rule and not is_outdone and (reads := rule.reads(Forward(site, {}, scalars, needed))):
        sources = {name: name for name in reads if name in present}
        way = rule.gradients
    else:
        blended = site.given[len(site.inputs) :]
        sources = {
            name: name for name in (*site.read_inputs, *blended, *value_outputs(operator))
        } | stand_ins(operator)
        way = derived_gradients
    return Saved(tuple(sources), picker([present.index(name) for name in sources.values()]), way)


on_use.append(saved_for.cache_clear)


def derived_gradients(forward: Forward, seeds: Tensors) -> Tensors:
    """The gradients that no rule gives."""
    operator = forward.site.operator
    has_autograd = LIBRARIES[type(next(iter(seeds.values())))].has_autograd
    try:
        derivation = derived(_wanted(forward, seeds), forward.tensors)
    except InputError:  # It is no formula, a table needs a gradient, or the gradient is too long a formula.
        if not has_autograd:
            raise
        if not operator.program:
            _warn_once(
                f"{operator.name} is no formula, so its gradient runs through its reference, which is slow"
            )
        return to_pytorch().through_reference(forward, seeds)
    try:
        return derivation.run(forward.tensors, forward.scalars, seeds, forward.stream)
    except UnsupportedProblem as error:
        if operator.is_derived or not has_autograd:
            raise
        # A build of ckgen 0.1 has no kernel for such a gradient.
        warnings.warn(f"a gradient runs through its reference, which is slow: {error}", stacklevel=2)
        return to_pytorch().through_reference(forward, seeds)


@cache
def _warn_once(message: str) -> None:
    """Python forgets what it has shown whenever a library changes the filters."""
    warnings.warn(message, stacklevel=3)


def _wanted(forward: Forward, seeds: Tensors) -> Wanted:
    operator = forward.site.operator
    options = operator.options.differentiated(dict(zip(operator.scalars, forward.scalars, strict=True)))
    return Wanted(forward.site, options, tuple(seeds), forward.needed)


def forward_of(op: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Forward:
    """A call of a function, with every input needed that can have a gradient. It updates no operand."""
    stream = kwargs.pop("stream", None)
    site, given, scalars = route(op, args, kwargs)
    site = site.for_shapes(given)
    tensors = {o.name: tensor for o, tensor in zip(site.inputs, given, strict=False) if not o.updated}
    if site.updated:
        site = site_of(site.operator, site.settings, tuple(tensors))
    return Forward(site, tensors, scalars, varying_inputs(site, tensors), stream)


def varying_inputs(site: Site, tensors: Tensors) -> tuple[str, ...]:
    """The inputs for which a kernel gives a gradient. Tables and integers get none."""
    return tuple(
        o.name for o in site.inputs if o.may_vary and spec_of(o.name, tensors[o.name]).dtype in REALS
    )


@opaque
def backward(op: Any, gradients: Results, /, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """From the `gradients` of the results of `ckgen.<op>(*args, **kwargs)`, gives each input's.

    `gradients` is a tensor, or a tuple with None for a result that has none. An input gets None if it is
    absent, updated, a table, or of integers.
    """
    if kwargs.pop("out", None) is not None:
        raise InputError("backward takes no out")
    forward = forward_of(op, args, kwargs)
    operator = forward.site.operator
    if operator.program:
        check_differentiable(operator)
    seeds = _seeds(forward.site.problem(forward.tensors), gradients)
    found = _each_its_own(forward, seeds, _by_any_way(forward, seeds))
    return tuple(map(found.get, (operand.name for operand in operator.inputs)))


def _by_any_way(forward: Forward, seeds: Tensors) -> Tensors:
    site = forward.site
    lacks_out = any(output.is_scattered for output in site.outputs)  # So the forward pass cannot run.
    if site.lacks_rule or lacks_out:
        return derived_gradients(forward, seeds)
    try:
        return _as_autograd(forward._replace(site=site.for_training), seeds)
    except UnsupportedProblem as refusal:  # A build of ckgen 0.1 may have the derived gradient in its place.
        with suppress(UnsupportedProblem, InputError):
            derivation = derived(_wanted(forward, seeds), forward.tensors)
            found = derivation.run(forward.tensors, forward.scalars, seeds, forward.stream)
            site.lacks_rule = True
            return found
        raise refusal from None


def _as_autograd(forward: Forward, seeds: Tensors) -> Tensors:
    """It runs the call first, if the gradient reads its results."""
    site = forward.site
    given = tuple(forward.tensors.values())
    saved = saved_for(site, forward.scalars, forward.needed)
    if any(name in site.output_names for name in saved.names):
        results = site.run(given, forward.scalars, None, forward.stream)
        given += results if type(results) is tuple else (results,)
    return saved.way(forward._replace(tensors=dict(zip(saved.names, saved.pick(given), strict=True))), seeds)


def _each_its_own(forward: Forward, seeds: Tensors, found: Tensors) -> Tensors:
    """Each gradient becomes a tensor of its own, which has its input's dtype."""
    own: dict[str, Tensor] = {}
    for name in forward.needed:
        dtype = dtype_of(forward.tensors[name])
        gradient = (
            found[name] if name in found else call(_ZEROS, forward.tensors[name], stream=forward.stream)
        )
        is_shared = any(gradient is other for other in (*own.values(), *seeds.values()))
        if is_shared or dtype_of(gradient) != dtype:
            gradient = call("pass_through", gradient, out_dtype=dtype, stream=forward.stream)
        own[name] = gradient
    return own


def _seeds(problem: Problem, gradients: Results) -> dict[str, Tensor]:
    listed = gradients if isinstance(gradients, tuple | list) else [gradients]
    names = [operand.name for operand in problem.outputs]
    if len(listed) != len(names) or all(gradient is None for gradient in listed):
        raise InputError(
            f"backward needs a gradient or None for each of ({', '.join(names)}), and at least one gradient"
        )
    given = {name: gradient for name, gradient in zip(names, listed, strict=True) if gradient is not None}
    indexed = {operand.name: operand.addressing.indexed for operand in problem.outputs}
    for name, gradient in given.items():
        shape = spec_of(f"the gradient of {name}", gradient).shape
        if shape[indexed[name] :] != problem.tensors[name].shape[indexed[name] :]:
            raise InputError(
                f"the gradient of {name} must have shape {problem.tensors[name].shape}; it has {shape}"
            )
    return given
