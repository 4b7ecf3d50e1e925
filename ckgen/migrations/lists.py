"""The lists in YAML. A later version only adds keys, so an earlier file needs no change."""

from collections.abc import Iterable, Iterator

# For each kind of file, the version that brought each key which version 1 lacks.
_SINCE = {
    "instances": {"include": 2, "tiles": 2, "formulas": 2, "define": 3, "defaults": 3},
    "workloads": {"functors": 2, "formulas": 2},
}


def keys_too_new(kind: str, version: int, keys: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The keys that a file's version does not have, each with its error."""
    for key in keys:
        if (since := _SINCE[kind].get(key, 1)) > version:
            yield key, f'"{key}" needs "version: {since}"'
