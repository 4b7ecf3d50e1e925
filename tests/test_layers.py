"""Imports point one way, those inside functions too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import ckgen

PACKAGE = Path(ckgen.__file__).parent
LAYERS = [
    "errors paths dtypes specs overlap expressions rules formulas plugins",
    "backends ops tensors",
    "kernels terms problems references",
    "instances launches heuristic",
    "catalog codegen",
    "builder",
    "calls plans registry",
    "dispatch functions",
    "__init__",
    "checks export extend torch",
    "timing",
    "cli __main__",
]
LAYER = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def imported(file):
    """The modules and packages directly under ckgen that a file imports."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, part, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "ckgen":
                    yield part if part in LAYER else "__init__"


def test_imports_point_one_way():
    graph = {}
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).with_suffix("").parts[0]
        graph.setdefault(part, set()).update(set(imported(file)) - {part})
    assert graph.keys() == LAYER.keys()
    assert [(part, used) for part in graph for used in graph[part] if LAYER[used] > LAYER[part]] == []
    TopologicalSorter(graph).prepare()  # raises on a cycle within a layer
