"""Reads a node, or an ordinary Python value, as what it should be. `what` names the value in errors."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NoReturn

from ckgen.catalog.reader.nodes import (
    MAX_ERRORS,
    Items,
    MappingNode,
    Mistakes,
    Text,
    Yaml,
    duplicate_key,
    fail,
    line_of,
    located,
    mistakes,
    placed,
    show,
)
from ckgen.errors import unknown
from ckgen.tensors.dtypes import dtype_name

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def _refuse(value: Yaml, what: str, expected: str) -> NoReturn:
    fail(line_of(value), f"{what} must be {expected}; it is {show(value)}")


def _spellings(known: Iterable[str], aliases: Mapping[str, str] | None) -> dict[str, str]:
    """By each spelling in lower case, and by each key itself, since two may differ only in case."""
    keys = list(known)
    by_alias = {key.lower(): meant for key, meant in (aliases or {}).items()}
    return by_alias | {key.lower(): key for key in keys} | {key: key for key in keys}


def sort_keys(
    value: Yaml, what: str, known: Iterable[str] | None, aliases: Mapping[str, str] | None, kind: str
) -> tuple[MappingNode, list[tuple[int, str]]]:
    """The entries whose keys are good, under their proper spelling, and the mistakes in the others."""
    if not isinstance(value, Mapping):
        _refuse(value, what, "a mapping (key: value)")
    spellings = _spellings(known or (), aliases)
    table = placed(MappingNode(), line_of(value))
    found = []
    given: dict[str, str] = {}
    for key, item in value.items():
        proper = str(key) if known is None else spellings.get(str(key)) or spellings.get(str(key).lower())
        identity = str(key).lower() if known is None else str(proper)
        if proper is None and item is None and str(key).isdigit():
            found.append((line_of(key), f"stray {show(key)}; inside {{ }}, write a list as [a, b]"))
        elif proper is None:
            found.append((line_of(key), str(unknown(kind, key, spellings.values()))))
        elif identity in given:
            found.append((line_of(key), duplicate_key(key, given[identity])))
        else:
            given[identity] = key
            table[placed(Text(proper), key.line) if isinstance(key, Text) else proper] = item
        if len(found) > MAX_ERRORS:
            break
    return table, found


def missing_keys(table: MappingNode, what: str, required: Iterable[str]) -> list[tuple[int, str]]:
    return [(table.line, f'{what} needs "{key}"') for key in required if table.get(key) is None]


def mapping(
    value: Yaml,
    what: str,
    known: Iterable[str] | None = None,
    *,
    required: Iterable[str] = (),
    aliases: Mapping[str, str] | None = None,
    kind: str = "key",
) -> MappingNode:
    """A mapping whose keys, in any letter case or by an alias, are respelt as in `known` (None: any key)."""
    table, found = sort_keys(value, what, known, aliases, kind)
    if found := found + missing_keys(table, what, required):
        raise mistakes(found)
    return table


def variables(value: Yaml, what: str) -> MappingNode:
    """A mapping whose keys may be a formula's names, in which letter case matters."""
    return mapping(value, what, map(str, value) if isinstance(value, Mapping) else ())


def coerced(
    value: Yaml, what: str, coercions: Mapping[str, Callable[[Yaml, str], Any]], required: Iterable[str] = ()
) -> dict[str, Any]:
    """A mapping with each value but null passed through its key's coercion. Raises all mistakes at once."""
    table, found = sort_keys(value, what, coercions, None, "key")
    result = {}
    for key, item in table.items():
        try:
            with located(key):
                result[str(key)] = None if item is None else coercions[key](item, key)
        except Mistakes as error:
            found += error.found
    if found := found + missing_keys(table, what, required):
        raise mistakes(found)
    return result


def items(value: Yaml, what: str) -> list[Yaml]:
    """A list. Any other value, a mapping too, stands for a list of one."""
    if value is None:
        _refuse(value, what, "a list")
    return placed(Items(value if isinstance(value, list | tuple) else [value]), line_of(value))


def text(value: Yaml, what: str) -> str:
    if not isinstance(value, str):
        _refuse(value, what, "text")
    return str(value)


def name(
    value: Yaml, what: str, known: Iterable[str] | None = None, *, aliases: Mapping[str, str] | None = None
) -> str:
    """One of `known`, in any letter case or by an alias; without `known`, any identifier."""
    if not isinstance(value, str):
        _refuse(value, what, "a name")
    if known is not None:
        spellings = _spellings(known, aliases)
        if proper := spellings.get(value.strip().lower()):
            return proper
        fail(line_of(value), unknown(what, value, spellings.values()))
    if not re.fullmatch(r"[A-Za-z_]\w{0,199}", value.strip(), re.ASCII):
        _refuse(value, what, "a name of letters, digits and underscores")
    return value.strip()


def dtype(value: Yaml, what: str = "dtype") -> str:
    if value is None or isinstance(value, Mapping | list | tuple):
        _refuse(value, what, "a name such as f16")
    with located(value):
        return dtype_name(value)


def integer(value: Yaml, what: str, minimum: int | None = None, maximum: int | None = None) -> int:
    """A decimal integer that fits 64 bits."""
    digits = isinstance(value, str) and re.fullmatch(r"[+-]?[0-9]+(_[0-9]+)*", value.strip())
    if not digits and (isinstance(value, bool) or not isinstance(value, Integral)):
        _refuse(value, what, "an integer")
    if (digits and len(value) > 64) or abs(result := int(value)) >= 2**63:
        _refuse(value, what, "an integer within the limit of 64 bits")
    if minimum is not None and result < minimum:
        _refuse(value, what, f"at least {minimum}")
    if maximum is not None and result > maximum:
        _refuse(value, what, f"at most {maximum}")
    return result


def number(value: Yaml, what: str) -> float:
    """A float. It is never NaN, and infinite only where that is spelt out (`inf` or `.inf`)."""
    if isinstance(value, str | Real) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            spelt = str(value).lower()
            result = float(spelt.replace(".inf", "inf") if isinstance(value, str) else value)
            if math.isfinite(result) or "inf" in spelt:
                return result
    _refuse(value, what, "a number that fits a 64-bit float")


def boolean(value: Yaml, what: str) -> bool:
    if isinstance(value, str) and (result := _BOOLEANS.get(value.strip().lower())) is not None:
        return result
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    _refuse(value, what, "true or false")


def integers(value: Yaml, what: str, minimum: int | None = None) -> tuple[int, ...]:
    """A list of integers, one integer, or text such as `2,3`, `2x3` or `(2, 3)`."""
    if isinstance(value, str):
        inside = value.strip()
        if inside[:1] + inside[-1:] in ("[]", "()"):
            inside = inside[1:-1]
            if not inside.strip():
                return ()
        parts = re.split("[,xX×]", inside.removesuffix(","))
        if not all(re.fullmatch(r"[+-]?[0-9_]+", part.strip()) for part in parts):
            _refuse(value, what, "integers, such as [2, 3], 2,3 or 2x3")
        value = [placed(Text(part), line_of(value)) for part in parts]
    return tuple(integer(item, f"each of {what}", minimum) for item in items(value, what))


def shape(value: Yaml, what: str = "shape") -> tuple[int, ...]:
    return integers(value, what, minimum=0)


def version(root: Yaml, newest: int = 1) -> int:
    """The format version in a file's top mapping; 1 if it has none."""
    entries = root.items() if isinstance(root, Mapping) else ()
    given = next((value for key, value in entries if str(key).lower() == "version"), None)
    found = 1 if given is None else integer(given, "version", minimum=1)
    if found > newest:
        fail(line_of(given), f"format version {found} is newer than this ckgen reads ({newest}); upgrade it")
    return found
