"""Reads a YAML file that a person wrote, and reports all of its mistakes at once, with their lines."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from ckgen.catalog.reader.coercions import items, missing_keys, sort_keys, version
from ckgen.catalog.reader.nodes import MAX_ERRORS, MappingNode, Mistakes, Yaml, line_of, mistakes
from ckgen.catalog.reader.parsing import MAX_BYTES, decode, parse
from ckgen.errors import InputError, printable

T = TypeVar("T")


class Document:
    """A file's values (`root`), and the mistakes found in it so far.

    A file that cannot be parsed, or whose format is newer than `newest_version`, raises at once.
    `source` is read in place of the file.
    """

    def __init__(
        self, path: str | os.PathLike[str], newest_version: int = 1, *, source: str | None = None
    ) -> None:
        self.path = os.fspath(path)
        self.root: Yaml = None
        self.version = 1
        self._errors: set[tuple[int, str]] = set()
        self._line = 1
        data = _read(self.path) if source is None else source.encode(errors="replace")
        with self.at(None):
            self.source = decode(data)
            self.root = parse(self.source, self._record)
            self.version = version(self.root, newest_version)
            return
        self.finish()

    @contextmanager
    def at(self, node: Yaml) -> Iterator[None]:
        """Records an InputError raised inside and goes on after the block.

        Its line is that of the value that a coercion refused, else `node`'s, else the enclosing block's.
        """
        outer = self._line
        self._line = line_of(node) or self._line
        try:
            yield
        except InputError as error:
            for line, cause in error.found if isinstance(error, Mistakes) else [(0, str(error))]:
                self._record(line, cause)
        finally:
            self._line = outer

    def error(self, node: Yaml, cause: object) -> None:
        self._record(line_of(node), str(cause))

    def mapping(
        self,
        value: Yaml,
        what: str,
        known: Iterable[str] | None = None,
        *,
        required: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
        kind: str = "key",
    ) -> MappingNode:
        """Like `mapping`, but records unknown and repeated keys and returns the rest, to be checked too."""
        table, found = sort_keys(value, what, known, aliases, kind)
        for line, cause in found:
            self._record(line, cause)
        if missing := missing_keys(table, what, required):
            raise mistakes(missing)
        return table

    def each(self, value: Yaml, convert: Callable[[Yaml], T]) -> tuple[T, ...]:
        """The items of a list, converted. Those that are wrong are recorded and left out."""
        results = []
        for item in () if value is None else items(value, "a list"):
            with self.at(value if item is None else item):
                results.append(convert(item))
        return tuple(results)

    def finish(self) -> None:
        """Raises the mistakes, if any, as one InputError with a `file:line: cause` on each line."""
        if self._errors:
            found = sorted(self._errors)
            lines = [f"{self.path}:{line}: {printable(cause)}" for line, cause in found]
            if len(found) >= MAX_ERRORS:
                lines.append(f"{self.path}:{found[-1][0]}: stopped after {MAX_ERRORS} errors")
            raise mistakes(found, "\n".join(lines)) from None

    def _record(self, line: int, cause: str) -> None:
        if len(self._errors) >= MAX_ERRORS:
            self.finish()
        self._errors.add((line or self._line, cause))


def read_source(path: str | os.PathLike[str]) -> str:
    """A file's text, decoded but not parsed."""
    try:
        return decode(_read(os.fspath(path)))
    except Mistakes as error:
        raise InputError(f"{os.fspath(path)}:{error.found[0][0]}: {error}") from None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None
