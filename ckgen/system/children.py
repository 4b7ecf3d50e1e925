"""Starts fresh interpreters on this package's modules.

A fresh interpreter works from any parent, which multiprocessing does not: it imports no `__main__`,
inherits no GPU context, and may be the child of a daemon.
"""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

# `python -m` would put the current folder first on the path, where a user's file could hide a module.
_PROGRAM = "import sys; sys.path[:] = {!a}; import runpy; runpy.run_module({!a}, None, '__main__', True)"

# Children run side by side, so threads of their own would only cost the time to start them.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def start(
    module: str, *arguments: str, env: Mapping[str, str] | None = None, text: bool = True, **streams: Any
) -> Any:
    """A `Popen` that runs a module as a program, with this process's import path. `env` adds variables."""
    program = _PROGRAM.format([str(folder) for folder in sys.path], module)
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.Popen(command, env={**os.environ, **(env or {})}, text=text, **streams)
