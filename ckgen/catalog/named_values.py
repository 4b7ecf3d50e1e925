"""The key `define` of instances.yaml: names for numbers and expressions."""

import re
from collections.abc import Mapping

from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import Items, MappingNode, Text, Yaml, line_of, placed
from ckgen.errors import InputError
from ckgen.kernels.tiles import CLASS_TERMS
from ckgen.language.expressions import parse

Names = Mapping[str, str]


def read_names(document: Document, value: Yaml) -> Names:
    """Reads the names under `define`. Each may use those before it."""
    names: dict[str, str] = {}
    with document.at(value):
        for name, given in document.mapping({} if value is None else value, "define").items():
            with document.at(name):
                if read.name(name, "a defined name").lower() in CLASS_TERMS:
                    raise InputError(f'"{name}" has a meaning already; choose another name')
                text = _written_out(read.text(given, name), names).strip()
                parse(text)
                names[name] = text if text.isalnum() else f"({text})"
    return names


def with_values(table: Yaml, names: Names) -> Yaml:
    """A tile set's or an entry's table, with the names in its parameters and conditions written out."""
    if not names or not isinstance(table, MappingNode):
        return table
    changed = {
        key: _written_out(table[key], names) for key in table if key.lower() in ("params", "rows", "where")
    }
    return placed(MappingNode(table | changed), table.line)


def _written_out(node: Yaml, names: Names) -> Yaml:
    line = line_of(node)
    if isinstance(node, Mapping):
        return placed(MappingNode({key: _written_out(item, names) for key, item in node.items()}), line)
    if isinstance(node, list):
        return placed(Items(_written_out(item, names) for item in node), line)
    return node and placed(Text(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), node)), line)
