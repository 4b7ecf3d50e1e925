"""From a function's arguments to a launch, through a cache of prepared calls."""

from collections.abc import Hashable
from typing import Any

from ckgen.calls import Call, read
from ckgen.errors import InputError
from ckgen.ops import find_operator
from ckgen.ops.functors import on_redefinition
from ckgen.plans import target_of
from ckgen.problems import bind, check_scalars, problem, split_epilogue
from ckgen.registry import Registry, shipped_registry
from ckgen.tensors import describe

_MOST_CALLS = 4096  # a program whose shapes never repeat must not grow without end
_calls: dict[Hashable, Call] = {}
_in_use: dict[str, Registry] = {}
on_redefinition.append(_calls.clear)


def use(registry: Registry | None) -> None:
    """Makes the functions use a registry for its target. None returns them all to the shipped instances."""
    if registry is None:
        _in_use.clear()
    elif isinstance(registry, Registry):
        _in_use["cpu-wave64" if registry.target.startswith("cpu-") else registry.target] = registry
    else:
        raise InputError(f"use takes a Registry or None; it was given {registry!r:.80}")
    _calls.clear()


def dispatch(
    op: str,
    tensors: tuple[Any, ...],
    names: tuple[str, ...],
    settings: tuple[Any, ...],
    scalars: tuple[Any, ...] | dict[str, Any],
    epilogue: Any,
    out: Any,
    stream: Any,
) -> Any:
    """Runs an operator. `tensors` are all of its inputs; `scalars` are in order or by name; `names` go with `settings`."""
    params = None
    if epilogue is not None:
        epilogue, params = split_epilogue(epilogue)
    passed = tensors
    if out is not None:
        passed += tuple(out) if type(out) is tuple or type(out) is list else (out,)
    key, pointers = read(passed, (op, names, settings, epilogue, len(tensors)))
    try:
        call = _calls[key]
    except (KeyError, TypeError):
        call = _prepare(
            op, tensors, dict(zip(names, settings, strict=True)), epilogue, passed[len(tensors) :]
        )
        _remember(key, call)
    if params or (scalars and tuple(map(type, scalars)) != call.scalar_types):
        given = (
            scalars if isinstance(scalars, dict) else dict(zip(call.problem.scalars, scalars, strict=False))
        )
        scalars = tuple(check_scalars(call.problem.scalars, given | (params or {})).values())
    return call(passed, pointers, scalars, stream)


def _remember(key: Hashable, call: Call) -> None:
    if len(_calls) >= _MOST_CALLS:
        _calls.clear()
    try:
        _calls[key] = call
    except TypeError:
        return  # a setting such as a list cannot be a key, so such a call is prepared each time


def _prepare(
    op: str, tensors: tuple[Any, ...], settings: dict[str, Any], epilogue: Any, outs: tuple[Any, ...]
) -> Call:
    if "functor" in settings:
        described = problem(op, settings.pop("functor"), *tensors, **settings, out=outs)
    else:
        inputs = find_operator(op, settings.get("name")).inputs
        named = {operand.name: tensor for operand, tensor in zip(inputs, tensors, strict=True)}
        described = problem(op, **named, **settings, **({"epilogue": epilogue} if epilogue else {}), out=outs)
    target = target_of(describe(described.operands[0].name, tensors[0]).place)[0]
    return (_in_use.get(target) or shipped_registry(target)).plan(described).bind(tensors, outs)


def call(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """Runs any operator by name, a user's included, with the arguments of its function."""
    operator, arguments = bind(op, args, kwargs)
    tensors = tuple(arguments.pop(operand.name, None) for operand in operator.inputs)
    own = [name for name in operator.scalars if name in operator.signature.parameters]
    scalars = tuple(arguments.pop(name, operator.scalars[name]) for name in own)
    epilogue = arguments.pop("epilogue", None)
    settings = {key: tuple(value) if type(value) is list else value for key, value in arguments.items()}
    settings |= {key: kwargs[key] for key in ("out_dtype", "compute_dtype", "stats_dtype") if key in kwargs}
    if operator.formula:
        settings["functor"] = operator.functor
    names, values = tuple(settings), (*settings.values(),)
    return dispatch(
        operator.name, tensors, names, values, scalars, epilogue, kwargs.get("out"), kwargs.get("stream")
    )
