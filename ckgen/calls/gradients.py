"""The gradient of a call: by its operator's rule, else by a derived kernel, else through its reference.

The first two make more calls, each of which has a gradient in turn. So there are derivatives of every order.
"""

import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ckgen.calls.derived import derivation
from ckgen.calls.dispatch import call
from ckgen.calls.handover import opaque, to_pytorch
from ckgen.calls.routes import route
from ckgen.calls.sites import Scalars, Site, site_of
from ckgen.errors import InputError, UnsupportedProblem
from ckgen.operators.functors import Functor
from ckgen.operators.gradients import check_differentiable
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
    needed: Collection[str]  # the inputs whose gradients are wanted
    stream: StreamLike = None

    def passed(self, *names: str) -> dict[str, Any]:
        """Those of these tensors, settings and scalars that the call has."""
        known = dict(zip(self.site.operator.scalars, self.scalars, strict=True))
        known |= self.site.settings
        known |= self.tensors
        return {name: known[name] for name in names if name in known}

    @property
    def epilogue(self) -> tuple[Functor, dict[str, float]] | None:
        """As the call was given it."""
        if functor := self.site.operator.epilogue:
            own = self.scalars[len(self.scalars) - len(functor.params) :]
            return functor, dict(zip(dict(functor.params), own, strict=True))
        return None


def read_by_rule(forward: Forward) -> tuple[str, ...] | None:
    """The tensors that the rule of a call's operator reads. None if no rule serves the call."""
    site = forward.site
    rule = site.operator.gradient
    return rule.reads(forward) if rule and site is site.for_training else None


def ruled_gradients(forward: Forward, seeds: Tensors) -> Tensors:
    """`seeds` are the gradients of some outputs."""
    assert forward.site.operator.gradient
    return forward.site.operator.gradient.gradients(forward, seeds)


def derived_gradients(forward: Forward, seeds: Tensors) -> Tensors:
    """The gradients that no rule gives. `forward` has the call's inputs."""
    has_autograd = LIBRARIES[type(next(iter(seeds.values())))].has_autograd
    try:
        derived = derivation(forward.site, forward.tensors, forward.scalars, seeds, forward.needed)
    except InputError:  # It is no formula, a table needs a gradient, or the gradient is too long a formula.
        if not has_autograd:
            raise
        return to_pytorch().through_reference(forward, seeds)
    try:
        return derived.run(forward.tensors, forward.scalars, seeds, forward.stream)
    except UnsupportedProblem as error:
        if forward.site.operator.is_derived or not has_autograd:
            raise
        # A build of ckgen 0.1 has no kernel for such a gradient.
        warnings.warn(f"a gradient runs through its reference, which is slow: {error}", stacklevel=2)
        return to_pytorch().through_reference(forward, seeds)


def forward_of(op: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Forward:
    """A call of a function, with every input needed that can have a gradient. It updates no operand."""
    stream = kwargs.pop("stream", None)
    site, given, scalars = route(op, args, kwargs)
    tensors = {o.name: tensor for o, tensor in zip(site.inputs, given, strict=True) if not o.updated}
    if site.updated:
        site = site_of(site.operator, site.settings, tuple(tensors))
    varying = (o.name for o in site.inputs if not o.is_table and not o.is_listed)
    needed = [name for name in varying if spec_of(name, tensors[name]).dtype in REALS]
    return Forward(site, tensors, scalars, needed, stream)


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
    found = _by_any_way(forward, seeds)
    return tuple(found[o.name] if o.name in forward.needed else None for o in operator.inputs)


def _by_any_way(forward: Forward, seeds: Tensors) -> Tensors:
    site = forward.site
    training = forward._replace(site=site.for_training)
    reads = None if site.lacks_rule else read_by_rule(training)
    if reads is None:
        return derived_gradients(forward, seeds)
    try:
        return _by_rule(training, reads, seeds)
    except UnsupportedProblem as refusal:  # A build of ckgen 0.1 may have the derived gradient in its place.
        with suppress(UnsupportedProblem, InputError):
            derived = derivation(site, forward.tensors, forward.scalars, seeds, forward.needed)
            found = derived.run(forward.tensors, forward.scalars, seeds, forward.stream)
            site.lacks_rule = True
            return found
        raise refusal from None


def _by_rule(forward: Forward, reads: Collection[str], seeds: Tensors) -> Tensors:
    """Runs the call first, if the rule reads its results. Each gradient is a tensor of its own."""
    site, tensors = forward.site, dict(forward.tensors)
    if any(name in reads for name in site.output_names):
        results = site.run(tuple(tensors.values()), forward.scalars, None, forward.stream)
        listed = results if type(results) is tuple else (results,)
        tensors.update(zip(site.output_names, listed, strict=True))
    found = ruled_gradients(forward._replace(tensors=tensors), seeds)
    own: dict[str, Tensor] = {}
    for name in forward.needed:
        dtype = dtype_of(forward.tensors[name])
        gradient = (
            found[name] if name in found else call(_ZEROS, forward.tensors[name], stream=forward.stream)
        )
        if dtype_of(gradient) != dtype or any(
            gradient is other for other in (*own.values(), *seeds.values())
        ):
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
    for name, gradient in given.items():
        shape = spec_of(f"the gradient of {name}", gradient).shape
        if shape != problem.tensors[name].shape:
            raise InputError(
                f"the gradient of {name} must have shape {problem.tensors[name].shape}; it has {shape}"
            )
    return given
