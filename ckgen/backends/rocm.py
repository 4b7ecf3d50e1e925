"""Finds ROCm's libraries, and fetches its compiler for a machine that has none."""

import ctypes
import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ckgen import paths
from ckgen.errors import CkgenError

RELEASE = "6.3.3"  # the one that `fetch` installs
_PACKAGE = "hip-runtime-amd"
_USUAL_ROOT = Path("/opt/rocm")


def supported() -> bool:
    """Whether hiprtc and hip-python exist for this platform."""
    return sys.platform == "linux" and platform.machine() == "x86_64"


def find(name: str = "hiprtc") -> Path | None:
    """One of ROCm's libraries: PyTorch's, else an installed one, else the one fetched earlier."""
    for folder in _library_folders():
        if found := sorted(path for path in folder.glob(f"lib{name}.so*") if path.is_file()):
            return found[0]
    return None


def library(name: str) -> Path:
    """As `find`, but a missing library is an error that says how to get it."""
    if found := find(name):
        return found
    if not supported():
        raise CkgenError("AMD targets need ROCm, which exists only for x86-64 Linux")
    raise CkgenError(f"ROCm's lib{name} was not found; run `ckgen doctor --fetch`, or set ROCM_PATH")


def loaded_runtime() -> Path | None:
    """The HIP runtime that this process has loaded already, through PyTorch for instance."""
    if supported():
        with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
            for line in maps:
                if "/libamdhip64.so" in line:
                    return Path(line[line.index("/") :].rstrip("\n"))
    return None


def open_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise CkgenError(f"cannot load {path}: {error}") from error


def fetch(say: Callable[[str], None]) -> None:
    """Installs hiprtc in the user's cache, unless one can be found. It appears whole or not at all."""
    from filelock import FileLock

    if find():
        return
    if not supported():
        raise CkgenError("hiprtc cannot be fetched: it exists only for x86-64 Linux")
    prefix = _fetched()
    staging = prefix.with_name(f"{prefix.name}.partial")
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_name(f"{prefix.name}.lock")):
            if find():  # another process fetched it while this one waited
                return
            try:
                shutil.rmtree(staging, ignore_errors=True)
                _install(staging, say)
                shutil.rmtree(prefix, ignore_errors=True)
                (staging / "prefix").rename(prefix)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except Exception as error:  # rattler's errors share no base class
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise CkgenError(
            f"could not fetch hiprtc from conda-forge ({cause}); "
            f"check the network and the space in {prefix.parent}, or set ROCM_PATH to an installed ROCm"
        ) from error


def _install(staging: Path, say: Callable[[str], None]) -> None:
    import asyncio

    import rattler

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{_PACKAGE}=={RELEASE}"],
            gateway=rattler.Gateway(cache_dir=staging / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        say(f"fetching hiprtc (conda-forge's {_PACKAGE} {RELEASE}, {megabytes:.0f} MB) into {_fetched()}")
        await rattler.install(records, staging / "prefix", staging / "packages", show_progress=False)

    asyncio.run(install())


def _fetched() -> Path:
    return paths.user_cache() / f"rocm-{RELEASE}"


def _library_folders() -> Iterator[Path]:
    for package in ("torch", "_rocm_sdk_core"):  # PyTorch holds ROCm itself, or depends on AMD's wheel
        try:
            spec = find_spec(package)
        except (ImportError, ValueError):
            continue
        if spec and spec.origin:
            yield Path(spec.origin).parent / "lib"
    if root := os.environ.get("ROCM_PATH"):
        yield Path(root, "lib")
    yield _USUAL_ROOT / "lib"
    yield _fetched() / "lib"
