"""Finds users' operators, kernels and back ends, which register themselves through `ckgen.extend`."""

import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from ckgen.errors import InputError

on_renaming: list[Callable[[], None]] = []  # Each empties a cache whose keys hold names.
on_redefinition: list[Callable[[], None]] = []  # Each empties a cache of instances or of their code.


def renamed() -> None:
    """Says that a name may now stand for another functor, formula or operator."""
    for forget in on_renaming:
        forget()


def redefined() -> None:
    """Says that a kernel or a hand-written operator was replaced. No digest tells such apart."""
    for forget in (*on_renaming, *on_redefinition):
        forget()


@cache
def load_entry_points() -> None:
    """Imports every module named in the entry-point group `ckgen`. Called when a name is not known."""
    from importlib.metadata import entry_points

    for entry in entry_points(group="ckgen"):
        try:
            entry.load()
        except Exception as error:
            raise InputError(f"the ckgen plug-in {entry.name} failed to load: {error!r}") from error


def load_folder(folder: Path) -> None:
    """Runs each Python file of a folder, once. This is code that the user has chosen to trust."""
    files = sorted(folder.resolve().glob("*.py"))
    if not files:
        raise InputError(f"{folder} is not a folder that holds a Python file")
    for path in files:
        name = f"ckgen_plugin_{sha256(bytes(path)).hexdigest()[:16]}"
        spec = spec_from_file_location(name, path)
        if name in sys.modules or not spec or not spec.loader:
            continue
        sys.modules[name] = module = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[name]
            raise InputError(f"{path} failed to load: {error!r}") from error
