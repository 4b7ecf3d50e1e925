"""From a function's arguments to a site, its tensors and its scalars, with no look at the signature.

A call's *form* is its function, its keywords and its arguments' types. The form says which arguments are
settings. Their values give a *route*, which has the site and picks the tensors and the scalars.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ckgen.calls.sites import MOST_SITES, Scalars, Site, site_of
from ckgen.operators.definition import BoundCall
from ckgen.operators.table import bind
from ckgen.plugins import on_renaming
from ckgen.problems.scalars import check_scalars, number
from ckgen.tensors import is_tensor
from ckgen.tensors.aliases import Tensor

Values = tuple[Any, ...]  # the arguments in order, those by name, and the contents of those that are pairs
Routed = tuple[Site, tuple[Tensor, ...], Scalars]


class _Route(NamedTuple):
    site: Site
    tensors: Callable[[Values], tuple[Tensor, ...]]
    scalars: Scalars  # the first call's
    passed_scalars: Callable[[Values], Scalars] | None  # It picks from the values and then from `scalars`.


class _Form(NamedTuple):
    """A pair, such as ("swish", {"beta": 2.0}), leads on to one more form, by its own keys and types."""

    pair: int | None  # the place of the next one
    settings: Callable[[Values], Hashable]
    following: dict[Hashable, Any]  # the forms that follow the pair, or else the routes by their settings


_forms: dict[Hashable, _Form] = {}
on_renaming.append(_forms.clear)


def route(op: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Routed:
    """`op` is a name or a formula. `kwargs` has neither `out` nor `stream`."""
    values = (*args, *kwargs.values()) if kwargs else args
    try:
        pair, settings, following = _forms[(op, *kwargs, *map(type, values))]
        while pair is not None:
            head, inner = values[pair]
            values += (head, *inner.values())
            pair, settings, following = following[(type(head), *inner, *map(type, inner.values()))]
        site, tensors, scalars, passed_scalars = following[settings(values)]
    except (KeyError, TypeError, ValueError, AttributeError):  # It is new, or `bind` will say what is wrong.
        return _learn(op, args, kwargs)
    return site, tensors(values), passed_scalars(values + scalars) if passed_scalars else scalars


def _learn(op: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Routed:
    bound = bind(op, args, kwargs)
    operator, arguments = bound.operator, bound.arguments
    given = tuple(o.name for o in operator.inputs if o.fill is None or arguments.get(o.name) is not None)
    site = site_of(operator, arguments | bound.shared, given)
    named = check_scalars(
        operator.scalars, {key: arguments[key] for key in operator.scalars if key in arguments}
    )
    scalars = tuple(named.values())
    if arguments.keys() >= set(given):  # Otherwise the site is about to refuse the call.
        _remember(op, args, kwargs, bound, site, scalars)
    return site, tuple(map(arguments.get, _tensor_names(site, bound))), scalars


def _tensor_names(site: Site, bound: BoundCall) -> list[str]:
    """The inputs, and then the outputs that a function takes as arguments of its own."""
    return [*site.given, *(o.name for o in site.outputs if o.is_scattered and o.name in bound.arguments)]


def _remember(
    op: object, args: tuple[Any, ...], kwargs: dict[str, Any], bound: BoundCall, site: Site, scalars: Scalars
) -> None:
    values = (*args, *kwargs.values())
    names = [*bound.positional, *kwargs]
    pairs = [place for place, value in enumerate(values) if _is_pair(value)]
    keys: list[Hashable] = [(op, *kwargs, *map(type, values))]
    for place in pairs:
        head, inner = values[place]
        prefix = "" if names[place] == "quantize" else "epilogue_"
        names += ["", *(prefix + key for key in inner)]
        values += (head, *inner.values())
        keys.append((type(head), *inner, *map(type, inner.values())))

    passed = [name for name in site.operator.scalars if name in names and name not in bound.examined]
    free = {*pairs, *map(names.index, (*_tensor_names(site, bound), *passed))}
    places = [place for place, value in enumerate(values) if place not in free and value is not None]
    if any(is_tensor(values[place]) and names[place] not in site.settings for place in places):
        return  # A number in a tensor may change under any key.
    following: dict[Hashable, Any] = _forms
    for key, pair in zip(keys, (*pairs, None), strict=True):
        form = _with_room(following).setdefault(key, _Form(pair, _key_getter(places, values), {}))
        if form.pair != pair:  # A hand-written operator may take a tuple of either kind.
            return
        following = form.following
    tensors = picker([names.index(name) for name in _tensor_names(site, bound)])
    getter = _scalar_getter(site, passed, names, values) if passed else None
    _with_room(following)[form.settings(values)] = _Route(site, tensors, scalars, getter)


def _with_room(cache: dict[Hashable, Any]) -> dict[Hashable, Any]:
    """A program whose settings never repeat must not grow without end."""
    if len(cache) > MOST_SITES:
        cache.clear()
    return cache


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], Mapping)


def picker(places: Sequence[int]) -> Callable[[Values], tuple[Any, ...]]:
    """Unlike `itemgetter`, it gives a tuple for any number of places."""
    start = places[0] if places else 0
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(start, start + len(places)))


def _key_getter(places: Sequence[int], values: Values) -> Callable[[Values], Hashable]:
    """A form sees no types inside a container, and a list can be no key. Such settings go by their text."""
    getter = picker(places)
    if any(isinstance(values[place], Iterable) and not isinstance(values[place], str) for place in places):
        return lambda values: repr(getter(values))
    return getter


def _scalar_getter(
    site: Site, passed: Sequence[str], names: Sequence[str], values: Values
) -> Callable[[Values], Scalars]:
    known = list(site.operator.scalars)
    getter = picker(
        [names.index(name) if name in passed else len(values) + known.index(name) for name in known]
    )
    if any(name in passed for name in site.operator.integer_scalars):
        defaults = site.operator.scalars
        return lambda values: tuple(
            check_scalars(defaults, dict(zip(known, getter(values), strict=True))).values()
        )
    if all(type(values[names.index(name)]) is float for name in passed):
        return getter
    return lambda values: tuple(map(number, known, getter(values)))
