"""A row may be cut in two, so that each of its elements has a value from both parts, as `x.first`."""

HALVES = ("first", "second")
PAIRS = ("even", "odd")
# These two are for `rotary` alone, whose parts differ in length. Past its end, a part reads as zeros.
REST = "rest"  # what follows the halves or the pairs
LEADING = "leading"  # all of a row that is as long as one half
ORDER = (*HALVES, *PAIRS, LEADING, REST)


def places_of(part: str, cut: int) -> slice:
    """Where a part lies along the last axis, if a half has `cut` elements."""
    return {
        "first": slice(0, cut, 1),
        "second": slice(cut, 2 * cut, 1),
        "even": slice(0, 2 * cut, 2),
        "odd": slice(1, 2 * cut, 2),
        LEADING: slice(0, cut, 1),
        REST: slice(2 * cut, None, 1),
    }[part]


def split_key(key: str) -> tuple[str, str]:
    """The operand that a name such as `x.first` speaks of, and the part, which is empty for the whole."""
    name, _, part = key.partition("@")[0].partition(".")
    return (key, "") if part.isdecimal() else (name, part)  # A functor's second output is `out.1`.


def with_use(key: str, use: int) -> str:
    """A table is an operand of a kernel once for each index that it is given. This names one of those."""
    return f"{key}@{use}" if use else key
