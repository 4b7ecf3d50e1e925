"""The code objects of probes.hip."""

from functools import cache
from pathlib import Path

from ckgen.backends import resolve

SOURCE = Path(__file__).with_suffix(".hip").read_text()


@cache
def compiled(name):
    backend, target = resolve(name)
    return backend.compile(SOURCE, target)
