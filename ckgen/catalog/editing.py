"""Adds to the text of a YAML file, whose comments and layout stay as they are."""

import re
from itertools import takewhile
from typing import Any

import yaml

_BREAKS = "\n\x85\u2028\u2029"  # YAML's
_ITEM_LINE = re.compile(rf" *- \{{[^&*{_BREAKS}]*\}}\n")  # It has no anchor or alias.


class _OneLineDumper(yaml.SafeDumper):
    def choose_scalar_style(self) -> str:
        """Only double quotes keep a text of several lines on one."""
        style = super().choose_scalar_style()
        return '"' if self.analysis and self.analysis.multiline else style


def one_line(value: object) -> str:
    return yaml.dump(
        value, Dumper=_OneLineDumper, default_flow_style=True, sort_keys=False, width=10**9
    ).strip()


def with_value(source: str, key: str, value: str) -> str:
    """With a key of the top mapping set to a plain value. A new key goes before the last one."""
    text = _Text(source)
    if found := text.find(key):
        name, old = found
        return text.replaced(name.end_mark, old.end_mark, f": {value}")
    mark = text.root.value[-1][0].start_mark
    separator = " , " if text.root.flow_style else "\n" + " " * mark.column
    return text.replaced(mark, mark, f"{key}: {value}".rstrip() + separator)


def with_item(source: str, key: str, item: str, bullet: str = "- ") -> str:
    """With one more item under a key of the top mapping. With no `bullet`, the item is `name: value`."""
    text = _Text(source)
    found = text.find(key)
    if found is None:
        return with_item(with_value(source, key, ""), key, item, bullet)
    name, items = found
    start = items.start_mark
    if isinstance(items, yaml.ScalarNode):  # it is empty so far
        if text.root.flow_style:
            return with_value(source, key, f"[{item}]" if bullet else f"{{{item}}}")
        return text.with_line(name.end_mark.line + 1, f"{' ' * name.start_mark.column}  {bullet}{item}")
    if items.flow_style:
        return text.after_bracket(start, f"{item},\n    ")
    return text.with_line(items.end_mark.line, f"{' ' * start.column}{bullet}{item}")


def without_last_items(source: str) -> tuple[str, list[str]]:
    """Takes out the one-line items that end a text, but for the very last, and gives their lines."""
    *lines, last = source.splitlines(keepends=True)
    start = last.partition("{")[:2]

    def is_alike(line: str) -> bool:
        return line.partition("{")[:2] == start and bool(_ITEM_LINE.fullmatch(line))

    taken = list(takewhile(is_alike, reversed(lines)))[::-1] if is_alike(last) else []
    return "".join([*lines[: len(lines) - len(taken)], last]), taken


def with_items_restored(changed: str, shortened: str, items: list[str]) -> str:
    """Undoes `without_last_items`, in a text that has since been added to."""
    before, last, after = changed.rpartition(shortened.splitlines(keepends=True)[-1])
    return "".join([before, *items, last, after])


class _Text:
    def __init__(self, source: str) -> None:
        self.source = source.rstrip("\n") + "\n"
        self.line_starts = [0, *(found.end() for found in re.finditer(f"[{_BREAKS}]", self.source))]
        self.root: Any = yaml.compose(self.source, getattr(yaml, "CSafeLoader", yaml.SafeLoader))

    def find(self, key: str) -> tuple[Any, Any] | None:
        return next((pair for pair in self.root.value if pair[0].value.lower() == key), None)

    def replaced(self, start: Any, end: Any, new: str) -> str:
        return self._spliced(self._offset(start), self._offset(end), new)

    def with_line(self, line: int, new: str) -> str:
        return self._spliced(self.line_starts[line], self.line_starts[line], new + "\n")

    def after_bracket(self, start: Any, new: str) -> str:
        before, after = self.source[: self._offset(start)], self.source[self._offset(start) :]
        return before + re.sub(r"[\[{]", lambda bracket: bracket[0] + new, after, count=1)

    def _offset(self, mark: Any) -> int:
        return self.line_starts[mark.line] + mark.column

    def _spliced(self, start: int, end: int, new: str) -> str:
        return self.source[:start] + new + self.source[end:]
