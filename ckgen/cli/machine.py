"""What this machine has of compilers, drivers and devices, and how to get what it lacks."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from ckgen import __version__
from ckgen.backends import default_build_target, found_gpu, resolve, rocm
from ckgen.errors import CkgenError
from ckgen.paths import cache_dir

_EXTRA = "run `pip install 'ckgen[nvidia]'`"


@dataclass(frozen=True)
class Finding:
    name: str
    found: bool
    detail: str  # what was found, or how to get it

    def __str__(self) -> str:
        return f"{'found' if self.found else 'missing':8} {self.name:15} {self.detail}"


def findings() -> Iterator[Finding]:
    yield Finding("ckgen", True, f"{__version__}, Python {platform.python_version()}, {platform.platform()}")
    yield _compiler("C++ compiler", "cpu-wave64")
    yield _compiler("hiprtc", "gfx942", f" in {path.parent}" if (path := rocm.find()) else "")
    yield _package(
        "hip-python", "run `pip install hip-python`" if rocm.supported() else "only for x86-64 Linux"
    )
    no_runtime = "/dev/kfd is there, but no HIP runtime reaches it; install ROCm, or set ROCM_PATH"
    yield _devices("AMD GPU", "gfx942", no_runtime if os.path.exists("/dev/kfd") else "none was found")
    yield _compiler("NVRTC", "sm_90")
    yield (bindings := _package("cuda-bindings", _EXTRA))
    cause = "but it shows no usable device" if bindings.found else f"but cuda-bindings is not; {_EXTRA}"
    yield _devices(
        "NVIDIA GPU", "sm_90", f"a driver is there, {cause}" if _nvidia_driver() else "none was found"
    )
    yield _package("torch", "optional; for ckgen.torch, run `pip install 'ckgen[torch]'`")
    yield Finding("cache", True, str(cache_dir()))
    runs = gpu[1].target if (gpu := found_gpu()) else "cpu-wave64"
    yield Finding("default target", True, f"{default_build_target()} to build, {runs} to run")


def _compiler(name: str, target: str, where: str = "") -> Finding:
    try:
        return Finding(name, True, resolve(target)[0].compiler().partition(" -")[0] + where)
    except CkgenError as error:
        return Finding(name, False, str(error))


def _package(name: str, remedy: str) -> Finding:
    try:
        return Finding(name, True, version(name))
    except PackageNotFoundError:
        return Finding(name, False, remedy)


def _devices(name: str, target: str, otherwise: str) -> Finding:
    try:
        devices = resolve(target)[0].devices()
    except CkgenError as error:
        return Finding(name, False, str(error))
    return Finding(
        name, bool(devices), "; ".join(f"{d.index}: {d.name} ({d.target})" for d in devices) or otherwise
    )


def _nvidia_driver() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return False
