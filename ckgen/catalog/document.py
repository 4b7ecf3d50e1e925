"""Reads the YAML files that people write, and reports all of a file's mistakes at once, with their lines.

Every scalar but null stays text until a coercion says what it should be, so quotes change nothing and
YAML 1.1's guesses (`1e-5` is text, `010` is 8, `on` is true) never apply. The coercions take ordinary
Python values too, and `what` names the value in their errors.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from numbers import Integral, Real
from typing import Any, NamedTuple, NoReturn

import yaml

from ckgen.dtypes import dtype_name
from ckgen.errors import InputError, unknown

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # keys and values, with every alias written out
MAX_TEXT = 10_000  # characters in one scalar
MAX_DIRECTIVES = 16  # the parser's time grows with their square
MAX_ERRORS = 200

_TOO_DEEP = f"the nesting is over the limit of {MAX_DEPTH} levels"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_STANDARD + tag for tag in ("str", "int", "float", "bool", "null", "seq", "map"))}
_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_ENCODINGS = {  # by the byte-order mark, or by the zeros around an ASCII first character
    "utf-32-be": rb"\0\0\xfe\xff|\0\0\0.",
    "utf-32-le": rb"\xff\xfe\0\0|.\0\0\0",
    "utf-16-be": rb"\xfe\xff|\0.",
    "utf-16-le": rb"\xff\xfe|.\0",
    "utf-8": rb"",
}


class Text(str):
    line: int


class Items(list[Any]):
    line: int


class Table(dict[str, Any]):
    """A mapping. In a file, its keys are Text."""

    line: int


def _placed(node: Any, line: int) -> Any:
    node.line = line
    return node


def line_of(node: Any) -> int:
    """0 for null, and for a value that is not from a file."""
    return getattr(node, "line", 0)


class _Mistakes(InputError):
    """Errors that know their own lines."""

    found: list[tuple[int, str]]


def _mistakes(found: list[tuple[int, str]], message: str = "") -> _Mistakes:
    error = _Mistakes(message or "\n".join(cause for _, cause in found))
    error.found = found
    return error


def _fail(line: int, cause: object) -> NoReturn:
    raise _mistakes([(line, str(cause))])


@contextmanager
def located(node: Any) -> Iterator[None]:
    """Gives `node`'s line to an InputError raised inside that has none."""
    try:
        yield
    except _Mistakes:
        raise
    except InputError as error:
        _fail(line_of(node), error)


class Document:
    """A file's values (`root`), and the mistakes found in it so far.

    A file that cannot be parsed, or whose format is newer than `newest_version`, raises at once.
    `source` is read in place of the file.
    """

    def __init__(
        self, path: str | os.PathLike[str], newest_version: int = 1, *, source: str | None = None
    ) -> None:
        self.path = os.fspath(path)
        self.root: Any = None
        self.version = 1
        self._errors: set[tuple[int, str]] = set()
        self._line = 1
        data = _read(self.path) if source is None else source.encode(errors="replace")
        with self.at(None):
            self.source = _decode(data)
            self.root = _parse(self.source, self)
            self.version = version(self.root, newest_version)
            return
        self.finish()

    @contextmanager
    def at(self, node: Any) -> Iterator[None]:
        """Records an InputError raised inside and goes on after the block.

        Its line is that of the value that a coercion refused, else `node`'s, else the enclosing block's.
        """
        outer, self._line = self._line, line_of(node) or self._line
        try:
            yield
        except InputError as error:
            for line, cause in error.found if isinstance(error, _Mistakes) else [(0, str(error))]:
                self._record(line, cause)
        finally:
            self._line = outer

    def error(self, node: Any, cause: object) -> None:
        self._record(line_of(node), str(cause))

    def mapping(
        self,
        value: Any,
        what: str,
        known: Iterable[str] | None = None,
        *,
        required: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
        kind: str = "key",
    ) -> Table:
        """Like `mapping`, but records unknown and repeated keys and returns the rest, to be checked too."""
        table, found = _sort_keys(value, what, known, aliases, kind)
        for line, cause in found:
            self._record(line, cause)
        if missing := _missing(table, what, required):
            raise _mistakes(missing)
        return table

    def finish(self) -> None:
        """Raises the mistakes, if any, as one InputError with a `file:line: cause` on each line."""
        if self._errors:
            found = sorted(self._errors)
            lines = [f"{self.path}:{line}: {_one_line(cause)}" for line, cause in found]
            if len(found) >= MAX_ERRORS:
                lines.append(f"{self.path}:{found[-1][0]}: stopped after {MAX_ERRORS} errors")
            raise _mistakes(found, "\n".join(lines)) from None

    def _record(self, line: int, cause: str) -> None:
        if len(self._errors) >= MAX_ERRORS:
            self.finish()
        self._errors.add((line or self._line, cause))


def _one_line(cause: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in cause)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        _fail(1, f"the file is over the limit of {MAX_BYTES >> 20} MiB")
    encoding = next(name for name, start in _ENCODINGS.items() if re.match(start, data, re.DOTALL))
    try:
        source = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding).count("\n") + 1
        _fail(line, f"the text is not valid {encoding.upper()}; save the file as UTF-8")
    source = source.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if bad := yaml.reader.Reader.NON_PRINTABLE.search(source):
        _fail(source.count("\n", 0, bad.start()) + 1, f"character U+{ord(bad[0]):04X} is not allowed in YAML")
    if source.count("%TAG") > MAX_DIRECTIVES:
        _fail(1, f"the file is over the limit of {MAX_DIRECTIVES} %TAG directives")
    return source


def _parse(source: str, document: Document) -> Any:
    try:
        root = _Composer(yaml.parse(source, _LOADER), document).root()
    except yaml.MarkedYAMLError as error:
        raise _mistakes(_syntax_errors(error, source.removesuffix("\n").split("\n"))) from None
    if root is None:
        _fail(1, "the file is empty")
    return root


def _syntax_errors(error: Any, lines: list[str]) -> list[tuple[int, str]]:
    line = min(error.problem_mark.line + 1, len(lines))
    if "nesting depth" in error.problem:  # newer libyaml may meet its own limit while it looks ahead
        return [(line, _TOO_DEEP)]
    if "\t" in lines[line - 1] and re.search("tab|any token", error.problem):
        indented = [n for n, content in enumerate(lines, 1) if "\t" in content and re.match(" *\t", content)]
        return [(n, "a tab; YAML needs spaces here") for n in [line, *indented[:MAX_ERRORS]]]
    if spaced := [n for n in (line - 1, line) if n and "\xa0" in lines[n - 1].partition("#")[0]]:
        return [(spaced[0], "a no-break space (U+00A0); YAML needs a plain one")]
    context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    return [(line, f"not valid YAML: {error.problem}{context}")]


class _Anchored(NamedTuple):
    value: Any
    size: int
    height: int


class _Composer:
    """Builds values from the parser's events, so that it can stop at a limit. Aliases share their value."""

    def __init__(self, events: Iterator[Any], document: Document) -> None:
        self.events = events
        self.document = document
        self.anchors: dict[str, _Anchored | None] = {}  # None while it is still being read
        self.size = 0

    def root(self) -> Any:
        root, seen = None, False
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                start = next(self.events)
                value, _ = self.value(start, 0)
                if seen and value is not None:
                    _fail(line_of(value), 'a second document starts here; remove the "---" before it')
                if value is not None:
                    root, seen = value, True
        return root

    def value(self, event: Any, depth: int) -> tuple[Any, int]:
        """The value that starts with `event`, and the number of levels in it."""
        line, kind, before = event.start_mark.line + 1, type(event), self.size
        if kind is yaml.AliasEvent:
            value, size, height = self.alias(event.anchor, line)
            self.count(size, depth + height, line)
            return value, height
        self.count(1, depth, line)
        if event.tag not in _TAGS:
            self.document._record(line, f'unknown tag "{event.tag.replace(_STANDARD, "!!")[:80]}"; remove it')
        if event.anchor:
            self.anchors[event.anchor] = None
        if kind is yaml.ScalarEvent:
            value, height = self.scalar(event, line), 0
        else:
            value, height = _placed(Items(), line), 0
            while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
                item, below = self.value(child, depth + 1)
                value.append(item)
                height = max(height, below + 1)
            if kind is yaml.MappingStartEvent:
                value = self.table(value)
        if event.anchor:
            self.anchors[event.anchor] = _Anchored(value, self.size - before, height)
        return value, height

    def count(self, size: int, depth: int, line: int) -> None:
        self.size += size
        if depth > MAX_DEPTH:
            _fail(line, _TOO_DEEP)
        if self.size > MAX_VALUES:
            _fail(line, f"the file is over the limit of {MAX_VALUES} values, with its aliases written out")

    def alias(self, anchor: str, line: int) -> _Anchored:
        if anchor not in self.anchors:
            _fail(line, unknown("anchor", anchor, list(self.anchors)[:100]))
        return self.anchors[anchor] or _fail(line, f'the alias "*{anchor[:80]}" is inside its own anchor')

    def scalar(self, event: Any, line: int) -> Text | None:
        if len(event.value) > MAX_TEXT:
            _fail(line, f"this value is over the limit of {MAX_TEXT} characters")
        if event.value in _NULLS and (event.tag == _STANDARD + "null" or not (event.style or event.tag)):
            return None
        return _placed(Text(event.value), line)

    def table(self, flat: Items) -> Table:
        own: dict[str, tuple[Text, Any]] = {}
        for key, value in zip(flat[::2], flat[1::2], strict=True):
            if not isinstance(key, Text):
                line = line_of(key) or line_of(value) or flat.line
                self.document._record(line, f"a key must be a name; it is {_show(key)}")
            elif key in own:
                self.document.error(key, _duplicate(key, own[key][0]))
            else:
                own[key] = key, value
        table = _placed(Table(), flat.line)
        if merge := own.pop("<<", None):
            taken = {key.lower() for key in own}
            for source in merge[1] if isinstance(merge[1], list) else [merge[1]]:
                if isinstance(source, Table):
                    table.update({key: value for key, value in source.items() if key.lower() not in taken})
                    taken.update(key.lower() for key in source)
                else:
                    self.document.error(merge[0], f'"<<" merges mappings; it was given {_show(source)}')
        table.update(own.values())
        return table


def _show(value: Any) -> str:
    if value is None or isinstance(value, Mapping | list | tuple):
        return "empty" if value is None else "a mapping" if isinstance(value, Mapping) else "a list"
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    shown = str(value)
    return f'"{shown[:60]}{"..." if len(shown) > 60 else ""}"'


def _refuse(value: Any, what: str, expected: str) -> NoReturn:
    _fail(line_of(value), f"{what} must be {expected}; it is {_show(value)}")


def _duplicate(key: str, first: str) -> str:
    spelling = "" if key == first else f" as {_show(first)}"
    where = f" on line {line_of(first)}" if line_of(first) else ""
    return f"duplicate key {_show(key)}; it was already given{spelling}{where}"


def _spellings(known: Iterable[str], aliases: Mapping[str, str] | None) -> dict[str, str]:
    return {key.lower(): meant for key, meant in (aliases or {}).items()} | {
        key.lower(): key for key in known
    }


def _sort_keys(
    value: Any, what: str, known: Iterable[str] | None, aliases: Mapping[str, str] | None, kind: str
) -> tuple[Table, list[tuple[int, str]]]:
    """The entries whose keys are good, under their proper spelling, and the mistakes in the others."""
    if not isinstance(value, Mapping):
        _refuse(value, what, "a mapping (key: value)")
    spellings = _spellings(known or (), aliases)
    table, found = _placed(Table(), line_of(value)), []
    given: dict[str, str] = {}
    for key, item in value.items():
        proper = spellings.get(str(key).lower(), str(key) if known is None else None)
        if proper is None and item is None and str(key).isdigit():
            found.append((line_of(key), f"stray {_show(key)}; inside {{ }}, write a list as [a, b]"))
        elif proper is None:
            found.append((line_of(key), str(unknown(kind, key, spellings.values()))))
        elif proper.lower() in given:
            found.append((line_of(key), _duplicate(key, given[proper.lower()])))
        else:
            given[proper.lower()] = key
            table[_placed(Text(proper), key.line) if isinstance(key, Text) else proper] = item
        if len(found) > MAX_ERRORS:
            break
    return table, found


def _missing(table: Table, what: str, required: Iterable[str]) -> list[tuple[int, str]]:
    return [(table.line, f'{what} needs "{key}"') for key in required if table.get(key) is None]


def mapping(
    value: Any,
    what: str,
    known: Iterable[str] | None = None,
    *,
    required: Iterable[str] = (),
    aliases: Mapping[str, str] | None = None,
    kind: str = "key",
) -> Table:
    """A mapping whose keys, in any letter case or by an alias, are respelt as in `known` (None: any key)."""
    table, found = _sort_keys(value, what, known, aliases, kind)
    if found := found + _missing(table, what, required):
        raise _mistakes(found)
    return table


def coerced(
    value: Any, what: str, coercions: Mapping[str, Callable[[Any, str], Any]], required: Iterable[str] = ()
) -> dict[str, Any]:
    """A mapping with each value but null passed through its key's coercion. Raises all mistakes at once."""
    table, found = _sort_keys(value, what, coercions, None, "key")
    result = {}
    for key, item in table.items():
        try:
            with located(key):
                result[str(key)] = None if item is None else coercions[key](item, key)
        except _Mistakes as error:
            found += error.found
    if found := found + _missing(table, what, required):
        raise _mistakes(found)
    return result


def items(value: Any, what: str) -> list[Any]:
    """A list. Any other value, a mapping too, stands for a list of one."""
    if value is None:
        _refuse(value, what, "a list")
    return _placed(Items(value if isinstance(value, list | tuple) else [value]), line_of(value))


def text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        _refuse(value, what, "text")
    return str(value)


def name(
    value: Any, what: str, known: Iterable[str] | None = None, *, aliases: Mapping[str, str] | None = None
) -> str:
    """One of `known`, in any letter case or by an alias; without `known`, any identifier."""
    if not isinstance(value, str):
        _refuse(value, what, "a name")
    if known is not None:
        spellings = _spellings(known, aliases)
        if proper := spellings.get(value.strip().lower()):
            return proper
        _fail(line_of(value), unknown(what, value, spellings.values()))
    if not re.fullmatch(r"[A-Za-z_]\w{0,199}", value.strip(), re.ASCII):
        _refuse(value, what, "a name of letters, digits and underscores")
    return value.strip()


def dtype(value: Any, what: str = "dtype") -> str:
    if value is None or isinstance(value, Mapping | list | tuple):
        _refuse(value, what, "a name such as f16")
    with located(value):
        return dtype_name(value)


def integer(value: Any, what: str, minimum: int | None = None, maximum: int | None = None) -> int:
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


def number(value: Any, what: str) -> float:
    """A float. It is never NaN, and infinite only where that is spelt out (`inf` or `.inf`)."""
    if isinstance(value, str | Real) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            spelt = str(value).lower()
            result = float(spelt.replace(".inf", "inf") if isinstance(value, str) else value)
            if math.isfinite(result) or "inf" in spelt:
                return result
    _refuse(value, what, "a number that fits a 64-bit float")


def boolean(value: Any, what: str) -> bool:
    if isinstance(value, str) and (result := _BOOLEANS.get(value.strip().lower())) is not None:
        return result
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    _refuse(value, what, "true or false")


def integers(value: Any, what: str, minimum: int | None = None) -> tuple[int, ...]:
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
        value = [_placed(Text(part), line_of(value)) for part in parts]
    return tuple(integer(item, f"each of {what}", minimum) for item in items(value, what))


def shape(value: Any, what: str = "shape") -> tuple[int, ...]:
    return integers(value, what, minimum=0)


def version(root: Any, newest: int = 1) -> int:
    """The format version in a file's top mapping; 1 if it has none."""
    entries = root.items() if isinstance(root, Mapping) else ()
    given = next((value for key, value in entries if str(key).lower() == "version"), None)
    found = 1 if given is None else integer(given, "version", minimum=1)
    if found > newest:
        _fail(line_of(given), f"format version {found} is newer than this ckgen reads ({newest}); upgrade it")
    return found
