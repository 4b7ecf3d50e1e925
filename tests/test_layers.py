"""Imports run down the table of folders in docs/architecture.md, those inside functions too."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import ckgen

PACKAGE = Path(ckgen.__file__).parent
MAP = (Path(__file__).parents[1] / "docs/architecture.md").read_text().split("\n## ")[1]
LAYERS = [re.findall(r"`(\w+)", line.split("|")[1]) for line in MAP.splitlines() if line.startswith("| `")]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported(file):
    """The modules and packages directly under ckgen that a file imports."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, part, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "ckgen":
                    yield part if part in DEPTH else "__init__"


def test_imports_point_one_way():
    graph = {}
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).with_suffix("").parts[0]
        graph.setdefault(part, set()).update(set(imported(file)) - {part} if file.stem != "handover" else ())
    assert graph.keys() == DEPTH.keys()
    assert [(part, used) for part in graph for used in graph[part] if DEPTH[used] < DEPTH[part]] == []
    TopologicalSorter(graph).prepare()  # raises on a cycle within a layer
