"""Compiles the interpreter in native/ on first use, keeps it in the cache, and loads it."""

import ctypes
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from itertools import count, takewhile
from pathlib import Path

from ckgen import paths
from ckgen.backends.cpu import host_compiler
from ckgen.errors import CkgenError
from ckgen.system.files import checksum, write_whole

_SOURCES = Path(__file__).parent / "native"
_OPTIONS = (
    *("-std=c++17", "-O3", "-march=native", "-fPIC", "-shared", "-s", "-fvisibility=hidden"),
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)


@cache
def library() -> ctypes.CDLL:
    """Its file is named as compiled kernels are, so that `ckgen cache clear` removes it too."""
    kept = paths.cache_dir() / "compiled" / "simulator" / f"interpreter-{_identity()[:32]}.so"
    with suppress(OSError):
        return _open(kept)
    try:
        with tempfile.TemporaryDirectory(prefix="ckgen-") as folder:
            built = _compile(Path(folder, kept.name))
            with suppress(OSError):  # If the cache is full or read-only, the next process compiles it again.
                write_whole(kept, built.read_bytes())
            return _open(built)
    except OSError as error:
        raise CkgenError(f"cannot make the simulator: {error}") from None


@cache
def operations() -> dict[str, int]:
    """The row of each name in the interpreter's table."""
    names = takewhile(bool, map(library().operation_name, count()))
    return {name.decode(): row for row, name in enumerate(names)}


def _identity() -> str:
    """The library is made for this processor, and a cache may be shared between machines."""
    features = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("flags")]
    sources = [path.read_text() for path in sorted(_SOURCES.glob("*.[ch]pp"))]
    return checksum("\n".join([*features[:1], *host_compiler(), *_OPTIONS, *sources]))


def _compile(output: Path) -> Path:
    command = [*host_compiler(), *_OPTIONS, str(_SOURCES / "simulator.cpp"), "-o", str(output)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CkgenError(f"{command[0]} cannot compile the simulator:\n{done.stderr.strip()[:4000]}")
    return output


def _open(path: Path) -> ctypes.CDLL:
    opened = ctypes.CDLL(str(path))
    opened.operation_name.restype = ctypes.c_char_p
    opened.simulate.restype = ctypes.c_bool
    return opened
