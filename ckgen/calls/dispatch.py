"""From a function's arguments to a launch, through a cache of prepared calls."""

from collections.abc import Hashable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ckgen.backends import chips, found_gpu, resolve
from ckgen.calls.handover import hand_over, opaque
from ckgen.errors import InputError
from ckgen.launch.bindings import Binding
from ckgen.launch.call_cache import MOST_CALLS, CallCache
from ckgen.launch.devices import target_of
from ckgen.operators import find_operator
from ckgen.operators.operator import Operator
from ckgen.plugins import on_redefinition
from ckgen.problems.openings import FEW_ROWS, Opening, counting_axis, first_axis
from ckgen.problems.problem import DTYPE_OPTIONS, Problem, bind, check_scalars, problem, split_epilogue
from ckgen.selection.open_rows import OpenRows
from ckgen.selection.registry import Registry, shipped_registry
from ckgen.tensors import describe, is_watched
from ckgen.tensors.aliases import Activation, Results, StreamLike, Tensor
from ckgen.tensors.loans import is_foreign, with_loans

_calls = CallCache()
_in_use: dict[str, Registry] = {}
on_redefinition.append(_calls.clear)


def use(registry: Registry | None) -> None:
    """Makes the functions use a registry for its target. None returns them all to the shipped instances."""
    if registry is None:
        _in_use.clear()
    elif isinstance(registry, Registry):
        _in_use["cpu-wave64" if registry.target.startswith("cpu-") else chips.plain(registry.target)] = (
            registry
        )
    else:
        raise InputError(f"use takes a Registry or None; it was given {registry!r:.80}")
    _calls.clear()


def dispatch(
    op: str,
    tensors: tuple[Tensor, ...],
    names: tuple[str, ...],
    settings: tuple[object, ...],
    scalars: tuple[Any, ...] | dict[str, Any],
    epilogue: Activation | None,
    out: Results,
    stream: StreamLike,
) -> Results:
    """Runs an operator on all of its input `tensors`. `scalars` are in order or by name."""
    functor = params = None
    if epilogue is not None:
        functor, params = split_epilogue(epilogue)
    passed = tensors
    if out is not None:
        passed += tuple(out) if type(out) is tuple or type(out) is list else (out,)
    try:
        tag = _token(op, names, functor, len(tensors), *settings)
    except TypeError:  # a setting such as a list cannot be part of a key
        settings = tuple(map(frozen, names, settings))
        tag = None
    if tag is None:
        tag = (op, names, functor, len(tensors), settings, repr(settings))
    call, pointers = _calls.find(passed, tag)
    if call is None:
        outs = passed[len(tensors) :]
        if any(map(is_watched, passed)):
            named = dict(zip(names, settings, strict=True))
            operator = _operator(op, named.get("functor", named.get("name")), functor, len(tensors))
            named |= {"functor": operator.functor} if operator.formula else {}
            return hand_over(
                operator, tensors, named, _by_name(operator.scalars, scalars, params), outs, stream
            )
        if any(map(is_foreign, passed)):
            with_tensors = partial(
                dispatch, op, names=names, settings=settings, scalars=scalars, epilogue=epilogue
            )
            return with_loans(with_tensors, tensors, outs, stream)
        described = _problem(op, tensors, names, settings, functor, outs)
        registry = _registry(target_of(describe(described.operands[0].name, tensors[0]).place))
        plan = registry.plan(described)
        call = plan.bind(tensors, outs)
        _calls.add(passed, tag, call, _open_rows(registry, plan.problem))
    if params or (scalars and tuple(map(type, scalars)) != call.binding.scalar_types):
        scalars = _completed(call.binding, scalars, params)
    return call.run(passed, pointers, scalars, stream)


@lru_cache(maxsize=MOST_CALLS, typed=True)
def _token(op: str, names: tuple[str, ...], epilogue: str | None, inputs: int, *settings: object) -> Hashable:
    """Stands for these arguments, and is quick to hash.

    Types count, or 2.0 and True would pass for the integers that they equal. The cache sees no types
    inside a tuple, so settings that hold one get None.
    """
    return None if tuple in map(type, settings) else object()


def frozen(name: str, setting: object) -> Hashable:
    """A setting in a form that can be part of a key."""
    if isinstance(setting, np.ndarray):
        setting = setting.tolist()
    if isinstance(setting, list | set):
        setting = tuple(setting) if isinstance(setting, list) else frozenset(setting)
    try:
        hash(setting)
    except TypeError:
        raise InputError(f"{name} cannot be {setting!r:.80}") from None
    return setting


def _completed(
    binding: Binding, scalars: tuple[Any, ...] | dict[str, Any], params: dict[str, Any] | None
) -> tuple[float, ...]:
    """All of a call's scalars as floats, from the function's own and its epilogue's parameters."""
    if (
        type(scalars) is tuple
        and not params
        and tuple(map(type, scalars)) == binding.scalar_types[: len(scalars)]
    ):
        return scalars + binding.scalars[len(scalars) :]
    return tuple(_by_name(binding.problem.scalars, scalars, params).values())


def _by_name(
    known: Mapping[str, float], scalars: tuple[Any, ...] | dict[str, Any], params: dict[str, Any] | None
) -> dict[str, float]:
    named = dict(zip(known, scalars, strict=False)) if isinstance(scalars, tuple) else scalars
    return check_scalars(known, named | params if params else named)


@lru_cache(maxsize=1024)
def _operator(op: str, functor: Any, epilogue: str | None, inputs: int) -> Operator:
    if op != "elementwise":
        return find_operator(op, functor, epilogue)
    return bind(op, (functor, *[None] * inputs), {}).operator


on_redefinition.append(_operator.cache_clear)


def _problem(
    op: str,
    tensors: tuple[Tensor, ...],
    names: tuple[str, ...],
    values: tuple[object, ...],
    epilogue: str | None,
    outs: tuple[Tensor, ...],
) -> Problem:
    settings = dict(zip(names, values, strict=True))
    if op == "elementwise":
        return problem(op, settings.pop("functor"), *tensors, **settings, out=outs)
    inputs = find_operator(op, settings.get("functor", settings.get("name"))).inputs
    named = {operand.name: tensor for operand, tensor in zip(inputs, tensors, strict=True)}
    named |= {} if epilogue is None else {"epilogue": epilogue}
    return problem(op, **named, **settings, out=outs)


def _registry(target: str) -> Registry:
    return _in_use.get(chips.plain(target)) or shipped_registry(target)


def _open_rows(registry: Registry, described: Problem) -> OpenRows | None:
    axis = counting_axis(described)
    if axis is None or described.space.shape[axis] <= FEW_ROWS:
        return None
    return OpenRows(registry, Opening(described, axis))


def warm(
    problem: Problem, most_rows: int | None = None, *, device: int = 0, target: str | None = None
) -> None:
    """Compiles and loads all that the functions can need for a problem, with any length of its axis 0.

    The target is by default that of the GPU, or else the CPU's.
    """
    if target is None:
        gpu = found_gpu()
        target = target_of((gpu[0].dlpack_device, device)) if gpu else "cpu-wave64"
    registry = _registry(resolve(target)[1].name)
    plan = registry.plan(problem, open_rows=True)
    needed = plan.instances(most_rows)
    if counting_axis(plan.problem) == 1 != first_axis(problem):  # the tokens of [1, tokens, n] may change too
        needed += OpenRows(registry, Opening(plan.problem, 1)).instances(most_rows)
    registry.preload(device, instances=list(dict.fromkeys(needed)))


@opaque
def call(op: str, /, *args: Any, **kwargs: Any) -> Results:
    """Runs any operator by name, a user's included, with the arguments of its function."""
    operator, arguments, options = bind(op, args, kwargs)
    tensors = tuple(arguments.pop(operand.name, None) for operand in operator.inputs)
    own = [name for name in operator.scalars if name in operator.signature.parameters]
    scalars = tuple(arguments.pop(name, operator.scalars[name]) for name in own)
    epilogue = arguments.pop("epilogue", None)
    settings = arguments | {key: options[key] for key in DTYPE_OPTIONS if key in options}
    if operator.functor and not operator.functors:
        settings["functor"] = operator.functor
    names = tuple(settings)
    values = (*settings.values(),)
    return dispatch(
        operator.name, tensors, names, values, scalars, epilogue, options.get("out"), options.get("stream")
    )
