"""Imports run down the table of folders in docs/architecture.md, and no files form a circle."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import ckgen

ROOT = Path(ckgen.__file__).parents[1]
MAP = (Path(__file__).parents[1] / "docs/architecture.md").read_text().split("\n## ")[1]
LAYERS = [re.findall(r"`(\w+)", line.split("|")[1]) for line in MAP.splitlines() if line.startswith("| `")]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in (ROOT / "ckgen").rglob("*.py")
}


def imported(module):
    """The modules of ckgen that a module imports anywhere, also inside a function or only for types."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        if isinstance(node, ast.ImportFrom) and node.module in FILES:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


GRAPH = {module: set(imported(module)) - {module} for module in FILES if module != "ckgen.calls.handover"}


def folder(module):
    return f"{module}.__init__".split(".")[1]


def test_imports_point_one_way():
    assert set(map(folder, FILES)) == DEPTH.keys()
    pairs = [(module, used) for module in GRAPH for used in GRAPH[module]]
    assert [pair for pair in pairs if DEPTH[folder(pair[1])] < DEPTH[folder(pair[0])]] == []


def test_no_files_form_a_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(FILES)


def test_two_modules_have_pytorchs_private_names():
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*\._[a-zC](?!nsafe_view)|from torch\S* import _")
    users = [name for name, file in FILES.items() if private.search(file.read_text())]
    assert sorted(users) == ["ckgen.tensors.torch_private", "ckgen.torch.backend.inductor"]
