"""The entries of instances.yaml that say what to build as problems.

An example stands for its layout, and brings every tile that is not made for a harder one. Sampling the
heuristic over sizes would take a minute, and would miss the tiles that win rarely.
"""

from collections.abc import Iterable, Mapping
from itertools import product
from math import prod
from typing import NamedTuple

from ckgen.catalog.entries import LISTS
from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import MappingNode, Yaml, placed
from ckgen.catalog.workload_rows import problem_of
from ckgen.errors import InputError
from ckgen.problems.problem import Problem

EXAMPLE_KEYS = ("like", "for")
MAX_EXAMPLES = 2000


class Example(NamedTuple):
    problem: Problem
    is_exact: bool  # Otherwise it stands for all problems of its layout.


def has_examples(entry: Yaml) -> bool:
    return isinstance(entry, Mapping) and any(key.lower() in EXAMPLE_KEYS for key in entry)


def read_examples(document: Document, entries: Iterable[Yaml]) -> list[Example]:
    """Each of an entry's rows, with each of its operators, functors, epilogues and dtypes."""
    examples: list[Example] = []
    for entry in entries:
        with document.at(entry):
            table = document.mapping(entry, "an entry", (*LISTS, *EXAMPLE_KEYS), required=["op", "dtypes"])
            lists = {key.removesuffix("s"): read.items(table[key], key) for key in LISTS if table.get(key)}
            rows = [(key, row) for key in EXAMPLE_KEYS if key in table for row in read.items(table[key], key)]
            if len(examples) + prod(map(len, (rows, *lists.values()))) > MAX_EXAMPLES:
                raise InputError(f"the file multiplies out past the limit of {MAX_EXAMPLES} problems")
            for (key, row), *values in product(rows, *lists.values()):
                with document.at(row):
                    given = read.variables(row, "a problem")
                    whole = placed(MappingNode(zip(lists, values, strict=True), **given), given.line)
                    examples.append(Example(problem_of(whole), is_exact=key == "for"))
    return examples
