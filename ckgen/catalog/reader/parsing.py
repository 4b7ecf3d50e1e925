"""Turns a YAML file's bytes into nodes, within limits on its size.

Every scalar but null stays text until a coercion says what it should be, so quotes change nothing and
YAML 1.1's guesses (`1e-5` is text, `010` is 8, `on` is true) never apply.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from ckgen.catalog.reader.nodes import (
    MAX_ERRORS,
    Items,
    MappingNode,
    Text,
    Yaml,
    duplicate_key,
    fail,
    line_of,
    mistakes,
    placed,
    show,
)
from ckgen.errors import unknown
from ckgen.language.formula.bodies import MAX_BODY

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # keys and values, with every alias written out
MAX_TEXT = MAX_BODY  # characters in one scalar
MAX_DIRECTIVES = 16  # the parser's time grows with their square

_TOO_DEEP = f"the nesting is over the limit of {MAX_DEPTH} levels"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_STANDARD + tag for tag in ("str", "int", "float", "bool", "null", "seq", "map"))}
_NULLS = {"", "~", "null", "Null", "NULL"}

Record = Callable[[int, str], None]  # takes the line and cause of a mistake that need not stop the reading


class _Decoder(yaml.reader.Reader):
    """PyYAML's decoding: UTF-8, or UTF-16 after a byte-order mark."""

    def check_printable(self, text: str) -> None:
        if bad := self.NON_PRINTABLE.search(text):
            line = len(text[: bad.end()].splitlines())
            hint = "; save the file as UTF-8" if bad[0] == "\0" else ""
            fail(line, f"character U+{ord(bad[0]):04X} is not allowed in YAML{hint}")


def decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        fail(1, f"the file is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        source = _Decoder(data).prefix(len(data)).removesuffix("\0")  # PyYAML marks the end with a zero
    except yaml.reader.ReaderError as error:
        line = data[: error.position].decode(error.encoding).count("\n") + 1
        fail(line, f"the text is not valid {error.encoding.upper()}; save the file as UTF-8")
    source = source.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if source.count("%TAG") > MAX_DIRECTIVES:
        fail(1, f"the file is over the limit of {MAX_DIRECTIVES} %TAG directives")
    return source


def parse(source: str, record: Record) -> Yaml:
    try:
        root = _Composer(yaml.parse(source, _LOADER), record).root()
    except yaml.MarkedYAMLError as error:
        raise mistakes(_syntax_errors(error, source.removesuffix("\n").split("\n"))) from None
    if root is None:
        fail(1, "the file is empty")
    return root


def count_values(node: Yaml) -> int:
    """What a node takes of MAX_VALUES."""
    if isinstance(node, MappingNode):
        return 1 + len(node) + sum(map(count_values, node.values()))
    return 1 + sum(map(count_values, node)) if isinstance(node, Items) else 1


def _syntax_errors(error: Any, lines: list[str]) -> list[tuple[int, str]]:
    line = min(error.problem_mark.line + 1, len(lines))
    column = error.problem_mark.column
    before = lines[line - 1][:column]
    if sum(map(before.count, "[{")) - sum(map(before.count, "]}")) > MAX_DEPTH:
        return [(line, _TOO_DEEP)]  # libyaml met its own limit while it looked ahead
    if lines[line - 1].startswith("\t", column):
        indented = [n for n, content in enumerate(lines, 1) if "\t" in content and re.match(" *\t", content)]
        return [(n, "a tab; YAML needs spaces here") for n in [line, *indented[:MAX_ERRORS]]]
    if spaced := [n for n in (line - 1, line) if n and "\xa0" in lines[n - 1].partition("#")[0]]:
        return [(spaced[0], "a no-break space (U+00A0); YAML needs a plain one")]
    context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    return [(line, f"not valid YAML: {error.problem}{context}")]


class _Anchored(NamedTuple):
    value: Yaml
    size: int
    characters: int
    height: int


class _Composer:
    """Builds values from the parser's events, so that it can stop at a limit. Aliases share their value."""

    def __init__(self, events: Iterator[Any], record: Record) -> None:
        self.events = events
        self.record = record
        self.anchors: dict[str, _Anchored | None] = {}  # None while it is still being read
        self.size = 0
        self.characters = 0

    def root(self) -> Yaml:
        root, seen = None, False
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                start = next(self.events)
                value, _ = self.value(start, 0)
                if seen and value is not None:
                    fail(line_of(value), 'a second document starts here; remove the "---" before it')
                if value is not None:
                    root = value
                    seen = True
        return root

    def value(self, event: Any, depth: int) -> tuple[Yaml, int]:
        """The value that starts with `event`, and the number of levels in it."""
        line = event.start_mark.line + 1
        kind = type(event)
        if kind is yaml.AliasEvent:
            value, size, characters, height = self.alias(event.anchor, line)
            self.count(size, characters, depth + height, line)
            return value, height
        size_before, characters_before = self.size, self.characters
        self.count(1, len(event.value) if kind is yaml.ScalarEvent else 0, depth, line)
        if event.tag not in _TAGS:
            self.record(line, f'unknown tag "{event.tag.replace(_STANDARD, "!!")[:80]}"; remove it')
        if event.anchor:
            self.anchors[event.anchor] = None
        if kind is yaml.ScalarEvent:
            value = self.scalar(event, line)
            height = 0
        else:
            value = placed(Items(), line)
            height = 0
            while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
                item, below = self.value(child, depth + 1)
                value.append(item)
                height = max(height, below + 1)
            if kind is yaml.MappingStartEvent:
                value = self.table(value)
        if event.anchor:
            characters = self.characters - characters_before
            self.anchors[event.anchor] = _Anchored(value, self.size - size_before, characters, height)
        return value, height

    def count(self, size: int, characters: int, depth: int, line: int) -> None:
        self.size += size
        self.characters += characters
        if self.characters > MAX_BYTES:
            fail(line, f"the file is over the limit of {MAX_BYTES >> 20} MiB, with its aliases written out")
        if depth > MAX_DEPTH:
            fail(line, _TOO_DEEP)
        if self.size > MAX_VALUES:
            fail(line, f"the file is over the limit of {MAX_VALUES} values, with its aliases written out")

    def alias(self, anchor: str, line: int) -> _Anchored:
        if anchor not in self.anchors:
            fail(line, unknown("anchor", anchor, list(self.anchors)[:100]))
        return self.anchors[anchor] or fail(line, f'the alias "*{anchor[:80]}" is inside its own anchor')

    def scalar(self, event: Any, line: int) -> Text | None:
        if len(event.value) > MAX_TEXT:
            fail(line, f"this value is over the limit of {MAX_TEXT} characters")
        if event.value in _NULLS and (event.tag == _STANDARD + "null" or not (event.style or event.tag)):
            return None
        return placed(Text(event.value), line)

    def table(self, flat: Items) -> MappingNode:
        own: dict[str, tuple[Text, Yaml]] = {}
        for key, value in zip(flat[::2], flat[1::2], strict=True):
            if not isinstance(key, Text):
                line = line_of(key) or line_of(value) or flat.line
                self.record(line, f"a key must be a name; it is {show(key)}")
            elif key in own:
                self.record(key.line, duplicate_key(key, own[key][0]))
            else:
                own[key] = key, value
        table = placed(MappingNode(), flat.line)
        if merge := own.pop("<<", None):
            taken = {key.lower() for key in own}
            for source in merge[1] if isinstance(merge[1], list) else [merge[1]]:
                if isinstance(source, MappingNode):
                    table.update({key: value for key, value in source.items() if key.lower() not in taken})
                    taken.update(key.lower() for key in source)
                else:
                    self.record(merge[0].line, f'"<<" merges mappings; it was given {show(source)}')
        table.update(own.values())
        return table
