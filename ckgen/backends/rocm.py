"""Finds ROCm's compiler and its runtime, which need not come from the same installation."""

import ctypes
import mmap
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE, STDOUT

from ckgen import paths
from ckgen.errors import CkgenError
from ckgen.system import conda
from ckgen.system.children import start
from ckgen.system.files import checksum, write_whole

RELEASE = "6.3.3"  # the one that `fetch` installs
HIPRTC, COMGR, RUNTIME = "hiprtc", "amd_comgr", "amdhip64"
NO_HEADER = "--hiprtc-no-builtin-header"

# A runtime is judged by a symbol that it must have, since PyTorch's copy has no version in its name.
_SYMBOL = "hipGetDevicePropertiesR0600"
_TRIAL_OPTIONS = ("--offload-arch=gfx90a", NO_HEADER, "-nogpuinc")
_PACKAGE = "hip-runtime-amd"
_SYSTEM = Path("/")
_SYSTEM_ROOTS = ("opt/rocm", "opt/rocm/core-*", "opt/rocm-*", "usr/local", "usr")
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/x86_64-linux-gnu")


def supported() -> bool:
    """Whether hiprtc and hip-python exist for this platform."""
    return sys.platform == "linux" and platform.machine() == "x86_64"


def find(name: str = HIPRTC) -> Path | None:
    """The copy of a library that ckgen uses. comgr is always the one beside hiprtc."""
    if name == COMGR:
        hiprtc = find(HIPRTC)
        return hiprtc and _newest_in(hiprtc.parent, COMGR)
    return next((path for path in _candidates(name) if not _defect(name, path)), None)


def library(name: str) -> Path:
    """As `find`, but a missing library is an error that says how to get it."""
    if found := find(name):
        return found
    if not supported():
        raise CkgenError("AMD targets need ROCm, which exists only for x86-64 Linux")
    sought = HIPRTC if name == COMGR else name
    remedy = "install ROCm" if name == RUNTIME else "run `ckgen doctor --fetch`"
    missing = f"ROCm's lib{sought} was not found; {remedy}, or set ROCM_PATH"
    raise CkgenError("; ".join([missing, *passed_over(sought)]))


def passed_over(name: str) -> Iterator[str]:
    """Why each place that outranks the chosen copy of a library was not used."""
    if (root := os.environ.get("ROCM_PATH")) and not any(_copies_under(Path(root), name)):
        yield f"ROCM_PATH ({root}) holds no lib{name}"
    for path in _candidates(name):
        if not (defect := _defect(name, path)):
            return
        yield f"{path} {defect}"


def loaded(name: str) -> list[Path]:
    """The copies of a library that this process has loaded, through PyTorch for instance."""
    with suppress(OSError):
        maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
        return [Path(path) for path in sorted(set(re.findall(rf" (/.*/lib{name}\.so\S*)", maps)))]
    return []


def open_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        message = f"cannot load {path}: {error}"
        own = path.with_name("libstdc++.so.6")
        if own.name in str(error) and own.exists():  # NumPy has loaded the system's, and the first one stays.
            message += f"; it needs the newer C++ library beside it, so set LD_PRELOAD={own}"
        raise CkgenError(message) from error


def fetched() -> Path:
    """Where `fetch` installs."""
    return paths.user_cache() / f"rocm-{RELEASE}"


def fetch(say: Callable[[str], None]) -> None:
    """Installs hiprtc in the user's cache, unless a usable one can be found."""

    def announce(size: int) -> None:
        for reason in passed_over(HIPRTC):
            say(reason)
        say(f"fetching hiprtc (conda-forge's {_PACKAGE} {RELEASE}, {size / 1e6:.0f} MB) into {fetched()}")

    if find():
        return
    if not supported():
        raise CkgenError("hiprtc cannot be fetched: it exists only for x86-64 Linux")
    try:
        conda.install([f"{_PACKAGE}=={RELEASE}"], fetched(), announce, is_done=lambda: bool(find()))
    except CkgenError as error:
        raise CkgenError(f"{error}, or set ROCM_PATH to an installed ROCm") from error


def _candidates(name: str) -> Iterator[Path]:
    """The copies of a library, best first. An environment's prefix or /usr may be reached twice."""
    seen = set()
    for root in _roots(name):
        for path in _copies_under(root, name):
            if (real := path.resolve()) not in seen:
                seen.add(real)
                yield path


def _roots(name: str) -> Iterator[Path]:
    chosen = [Path(root).absolute()] if (root := os.environ.get("ROCM_PATH")) else []
    if name == RUNTIME:  # PyTorch loads its own whatever ckgen chose, and a process can use only one.
        yield from (*_wheels(), *chosen)
    else:
        yield from chosen
        yield from _wheels()
    yield Path(sys.prefix)  # A conda environment may hold ROCm.
    for pattern in _SYSTEM_ROOTS:
        yield from sorted(_SYSTEM.glob(pattern), key=_version, reverse=True)
    yield fetched()


def _wheels() -> Iterator[Path]:
    """PyTorch holds ROCm itself, or depends on AMD's wheel."""
    for package in ("torch", "_rocm_sdk_core"):
        with suppress(ImportError, ValueError):
            if (spec := find_spec(package)) and spec.origin:
                yield Path(spec.origin).parent


def _copies_under(root: Path, name: str) -> Iterator[Path]:
    return filter(None, (_newest_in(root / folder, name) for folder in _LIBRARY_FOLDERS))


def _newest_in(folder: Path, name: str) -> Path | None:
    """Without its development package, a library has only names that end in a version."""
    is_library = re.compile(rf"lib{name}\.so(\.\d[\da-f.-]*)?").fullmatch
    try:
        files = [folder / entry for entry in sorted(filter(is_library, os.listdir(folder)))]
        return max(filter(Path.is_file, files), key=lambda path: _version(path.resolve()), default=None)
    except OSError:
        return None


def _version(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]


def _defect(name: str, path: Path) -> str | None:
    """Why a library cannot serve, found without loading it here."""
    try:
        return _compilers_defect(path) if name == HIPRTC else _runtimes_defect(path)
    except (OSError, ValueError) as error:
        return f"cannot be read ({error})"


def _runtimes_defect(path: Path) -> str | None:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return f"lacks {_SYMBOL}, which came with ROCm 6.0" if content.find(_SYMBOL.encode()) < 0 else None


def _compilers_defect(path: Path) -> str | None:
    """The user's choice and the fetched compiler are taken on trust."""
    if not (comgr := _newest_in(path.parent, COMGR)):
        return f"has no lib{COMGR} beside it"
    trusted = (Path(root).absolute() for root in (os.environ.get("ROCM_PATH"), fetched()) if root)
    if any(path in _copies_under(root, HIPRTC) for root in trusted):
        return None
    files = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in (path, comgr)]
    failure = _trial(path, comgr, paths.user_cache() / "trials" / checksum(ascii(files)))
    return f"fails to compile one line ({failure}); ckgen needs ROCm 6.3 or later" if failure else None


@cache
def _trial(path: Path, comgr: Path, record: Path) -> str:
    """What goes wrong in a compile. It takes a second, so a verdict that cannot change is recorded."""
    with suppress(OSError):
        return record.read_text()
    child = start(
        "ckgen.backends.hiprtc_trial", str(path), str(comgr), *_TRIAL_OPTIONS, stdout=PIPE, stderr=STDOUT
    )
    output = child.communicate()[0].strip().partition("\n")[0]
    failure = (output or f"status {child.returncode}") if child.returncode else ""
    if not failure or NO_HEADER in failure:
        with suppress(OSError):
            write_whole(record, failure.encode())
    return failure
