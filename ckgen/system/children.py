"""Starts fresh interpreters on this package's modules."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any


def start(module: str, *arguments: str, env: Mapping[str, str] | None = None, **streams: Any) -> Any:
    """`python -m module`, with this process's import path."""
    full = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **(env or {})}
    return subprocess.Popen([sys.executable, "-m", module, *arguments], env=full, text=True, **streams)
