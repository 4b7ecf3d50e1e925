"""The closed library of reductions. templates/ops/reductions.hip has their states."""

from collections.abc import Callable
from math import inf, nan
from types import ModuleType
from typing import Any, NamedTuple

Array = Any  # NumPy's or PyTorch's


class Family(NamedTuple):
    """A mergeable state. Reductions of one family share it where they have the same argument."""

    cpp: str  # {T} is the argument's type
    values: int  # of that type
    has_index: bool = False
    takes_integers: bool = True


class Reduction(NamedTuple):
    """Its functions take the array library and the values `v`, whose last axis they reduce and keep."""

    family: Family
    cpp: str  # its result, from the {state}
    fold: Callable[[ModuleType, Array], Array]
    empty: float  # its result for no elements
    # How far off the result may be, if `v` is off by `error` and a sum by `share` of its terms' magnitudes.
    error: Callable[[ModuleType, Array, Array, float], Array]
    derivative: str | None  # For y = f(a) with the gradient g, each element's share. None passes none on.
    keeps_integers: bool = False  # It gives an integer of integers.


def _sum(v: Array) -> Array:
    return v.sum(-1)[..., None]


def _mean(v: Array) -> Array:
    return _sum(v) / v.shape[-1]


def _max(xp: ModuleType, v: Array) -> Array:
    return xp.amax(v, -1)[..., None]


def _min(xp: ModuleType, v: Array) -> Array:
    return xp.amin(v, -1)[..., None]


def _argmax(xp: ModuleType, v: Array) -> Array:
    return xp.asarray(v.argmax(-1)[..., None], dtype=v.dtype)


def _pooled_at(xp: ModuleType, v: Array) -> Array:
    is_nan = xp.asarray(v != v, dtype=v.dtype)
    last_nan = v.shape[-1] - 1 - _argmax(xp, xp.flip(is_nan, (-1,)))
    return xp.where(_sum(is_nan) > 0, last_nan, _argmax(xp, v))


def _pooled(xp: ModuleType, v: Array) -> Array:
    """It is one element, so that autograd does not share a gradient among ties."""
    return _sum(xp.where(xp.ones_like(v).cumsum(-1) - 1 == _pooled_at(xp, v), v, 0))


def _ties(xp: ModuleType, v: Array) -> Array:
    return xp.asarray(_sum(v == _max(xp, v)), dtype=v.dtype)


def _peak(xp: ModuleType, v: Array) -> Array:
    """Finite for a row of -inf, whose exponentials are then 0."""
    return _max(xp, v).clip(xp.finfo(v.dtype).min)


def _centred(v: Array) -> Array:
    shifted = v - _mean(v)
    return shifted - _mean(shifted)


def _product_error(xp: ModuleType, v: Array, error: Array, share: float) -> Array:
    relative = _sum(xp.nan_to_num(error / abs(v))) + share * v.shape[-1] ** 0.5
    return abs(v.prod(-1)[..., None]) * relative


def _extreme_error(xp: ModuleType, v: Array, error: Array, share: float) -> Array:
    return _max(xp, error)


def _argmax_error(xp: ModuleType, v: Array, error: Array, share: float) -> Array:
    """Any place will do where rounding can change the winner."""
    rivals = v + error >= _max(xp, v - error)
    is_open = (_sum(rivals) > 1) & (_sum(rivals * error) > 0)
    return xp.asarray(is_open, dtype=v.dtype) * v.shape[-1]


def _total_error(xp: ModuleType, v: Array, error: Array, share: float) -> Array:
    below = _peak(xp, v) - v
    return _sum(xp.nan_to_num(xp.exp(-below) * (error + share * (1 + below))))


def _offset_error(xp: ModuleType, v: Array, error: Array, share: float) -> Array:
    return _mean(error + share * abs(_centred(v)))


def _variance_error(xp: ModuleType, v: Array, error: Array, share: float) -> Array:
    distance = abs(_centred(v))
    return _mean(error * (2 * distance + error) + share * distance * distance)


def _no_error(xp: ModuleType, v: Array, error: Array, share: float) -> Array:
    """For a shift, which may be anything as long as its family's other results go with it."""
    return xp.zeros_like(v[..., :1])


def _extreme(family: Family, is_largest: bool, derivative: str) -> Reduction:
    fold, empty = (_max, -inf) if is_largest else (_min, inf)
    return Reduction(family, "{state}.value", fold, empty, _extreme_error, derivative, keeps_integers=True)


_LARGEST = Family("Extreme<{T}, true>", 1)
_SMALLEST = Family("Extreme<{T}, false>", 1)
_FIRST_LARGEST = Family("FirstExtreme<{T}, true>", 1, has_index=True)
_FIRST_SMALLEST = Family("FirstExtreme<{T}, false>", 1, has_index=True)
_POOLED = Family("Pooled<{T}>", 1, has_index=True)
_EXPONENTIALS = Family("Exponentials", 2, takes_integers=False)
_MOMENTS = Family("Moments", 4, takes_integers=False)
_SUM = Reduction(
    Family("Sum<{T}>", 1),
    "{state}.value",
    lambda xp, v: _sum(v),
    0.0,
    lambda xp, v, error, share: _sum(error + share * abs(v)),
    "g",
    keeps_integers=True,
)

# A name that starts with _ is for the stable forms, the shipped operators and the translator.
# _peak and _pivot pass no gradient on, since the stable forms do not depend on where those lie.
REDUCTIONS = {
    "sum": _SUM,
    "prod": Reduction(
        Family("Product<{T}>", 1),
        "{state}.value",
        lambda xp, v: v.prod(-1)[..., None],
        1.0,
        _product_error,
        "g * where(a != 0, y / a, (sum(a == 0) == 1) * prod(where(a == 0, 1, a)))",
        keeps_integers=True,
    ),
    "_max": _extreme(_LARGEST, True, "where(index == argmax(a), g, 0)"),
    "_min": _extreme(_SMALLEST, False, "where(index == argmin(a), g, 0)"),
    "_at_argmax": _extreme(_FIRST_LARGEST, True, "where(index == argmax(a), g, 0)"),
    "_at_argmin": _extreme(_FIRST_SMALLEST, False, "where(index == argmin(a), g, 0)"),
    # Elements that tie for one of these two share its gradient, as they do for PyTorch's amax and amin.
    "_shared_max": _extreme(_LARGEST, True, "where(a == y, g / _ties(a), 0)"),
    "_shared_min": _extreme(_SMALLEST, False, "where(a == y, g / _ties(-a), 0)"),
    "_ties": Reduction(
        Family("Ties", 2, takes_integers=False), "{state}.ties", _ties, 0.0, _argmax_error, None
    ),
    "_squares": _SUM._replace(family=Family("Squares", 1, takes_integers=False), keeps_integers=False),
    "argmax": Reduction(_FIRST_LARGEST, "{state}.index", _argmax, nan, _argmax_error, None),
    "argmin": Reduction(
        _FIRST_SMALLEST,
        "{state}.index",
        lambda xp, v: _argmax(xp, -v),
        nan,
        lambda xp, v, error, share: _argmax_error(xp, -v, error, share),
        None,
    ),
    # These two are PyTorch's max pooling, in which the last NaN wins, and the padding never does.
    "_pooled": _extreme(_POOLED, True, "where(index == _pooled_at(a), g, 0)")._replace(fold=_pooled),
    "_pooled_at": Reduction(
        _POOLED, "greater({state}.index, e.frame.first_inside())", _pooled_at, nan, _argmax_error, None
    ),
    "_peak": Reduction(_EXPONENTIALS, "{state}.max", _peak, 0.0, _no_error, None),
    "_total": Reduction(
        _EXPONENTIALS,
        "{state}.sum",
        lambda xp, v: _sum(xp.exp(v - _peak(xp, v))),
        0.0,
        _total_error,
        "g * exp(a - _peak(a))",
    ),
    "_pivot": Reduction(_MOMENTS, "{state}.pivot", lambda xp, v: _mean(v), nan, _no_error, None),
    "_offset": Reduction(
        _MOMENTS,
        "Moments::offset_of({state}, e.count)",
        lambda xp, v: _mean(v - _mean(v)),
        nan,
        _offset_error,
        "g / count",
    ),
    "_variance": Reduction(
        _MOMENTS,
        "Moments::variance_of({state}, e.count)",
        lambda xp, v: _mean(_centred(v) ** 2),
        nan,
        _variance_error,
        "2 * g / count * (a - _pivot(a) - _offset(a))",
    ),
}

# For an extreme, the reduction that says where it lies.
PLACES_OF_EXTREMES = {"_max": "argmax", "_min": "argmin", "_pooled": "_pooled_at"}

# The forms that are written in terms of those: their parameters and their text.
STABLE_FORMS = {
    "mean": (("v",), "sum(v) / count"),
    "logsumexp": (("v",), "where(_max(v) == inf, inf, _peak(v) + log(_total(v)))"),
    "softmax": (("v",), "exp(v - _peak(v)) / _total(v)"),
    "log_softmax": (("v",), "v - _peak(v) - log(_total(v))"),
    "centred": (("v",), "v - _pivot(v) - _offset(v)"),
    "var": (("v",), "_variance(v)"),
    "standardize": (("v", "eps"), "centred(v) * rsqrt(var(v) + eps)"),
}
