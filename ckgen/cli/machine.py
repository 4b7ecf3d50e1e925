"""What this machine has of compilers, drivers and devices, and how to get what it lacks."""

import os
import platform
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from ckgen import __version__
from ckgen.backends import (
    Device,
    amd_driver,
    cuda,
    default_build_target,
    found_gpu,
    hip,
    hip_python,
    resolve,
    rocm,
)
from ckgen.builder import codegen
from ckgen.builder.workers import compile_isolated
from ckgen.errors import CkgenError
from ckgen.paths import cache_dir


@dataclass(frozen=True)
class Finding:
    name: str
    found: bool
    detail: str  # what was found, or how to get it

    def __str__(self) -> str:
        return f"{'found' if self.found else 'missing':8} {self.name:15} {self.detail}"


def findings() -> Iterator[Finding]:
    yield Finding("ckgen", True, f"{__version__}, Python {platform.python_version()}, {platform.platform()}")
    yield _finding("C++ compiler", lambda: _compiler("cpu-wave64"))
    yield _finding("hiprtc", _hiprtc)
    yield _package(
        "hip-python", "run `pip install hip-python`" if rocm.supported() else "only for x86-64 Linux"
    )
    yield amd_gpus()
    yield _finding("NVRTC", lambda: _compiler("sm_90"))
    yield _package("cuda-bindings", "run `pip install 'ckgen[nvidia]'`")
    yield nvidia_gpus()
    yield _package("torch", "optional; for ckgen.torch, run `pip install 'ckgen[torch]'`")
    yield Finding("cache", True, str(cache_dir()))
    yield _finding("default target", _default_targets)


def amd_gpus() -> Finding:
    return _finding("AMD GPU", _amd_devices, _amd_obstacles)


def nvidia_gpus() -> Finding:
    return _finding("NVIDIA GPU", _nvidia_devices, _nvidia_obstacles)


def _finding(name: str, describe: Callable[[], str], causes: Callable[[], Iterable[str]] = tuple) -> Finding:
    try:
        return Finding(name, True, describe())
    except CkgenError as error:
        return Finding(name, False, "; ".join([str(error), *causes()]))


def _package(name: str, remedy: str) -> Finding:
    try:
        return Finding(name, True, version(name))
    except PackageNotFoundError:
        return Finding(name, False, remedy)


def _compiler(target: str) -> str:
    return resolve(target)[0].compiler().partition(" -")[0]


def _hiprtc() -> str:
    """It is tried on the prelude, since it may be there and yet not load, or not know this machine's GPU."""
    found = f"{_compiler('gfx942')} in {rocm.library(rocm.HIPRTC).parent}"
    backend, target = resolve(next(iter(amd_driver.targets()), "gfx942"))
    compile_isolated(backend, target, codegen.prelude(target))
    return "; ".join([found, *rocm.passed_over(rocm.HIPRTC)])


def _amd_devices() -> str:
    some_unseen = hip.count_devices() < len(amd_driver.targets())
    found = f"{_listed(resolve('gfx942')[0].devices())} through {hip_python.runtime_path()}"
    return "; ".join([found, *(_amd_obstacles() if some_unseen else rocm.passed_over(rocm.RUNTIME))])


def _amd_obstacles() -> Iterator[str]:
    if targets := amd_driver.targets():
        yield f"the driver has {', '.join(targets)}"
    if rocm.supported():
        yield from amd_driver.obstacles()
    if rocm.find(rocm.RUNTIME):  # With none, the error itself says what was passed over.
        yield from rocm.passed_over(rocm.RUNTIME)


def _nvidia_devices() -> str:
    cuda.count_devices()
    if mismatch := cuda.release_mismatch():
        raise CkgenError(mismatch)
    return _listed(resolve("sm_90")[0].devices())


def _nvidia_obstacles() -> Iterator[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        yield f'CUDA_VISIBLE_DEVICES is "{visible}", which hides every GPU that it does not list'


def _listed(devices: Iterable[Device]) -> str:
    return "; ".join(f"{d.index}: {d.name} ({d.target}{', integrated' * d.integrated})" for d in devices)


def _default_targets() -> str:
    runs = gpu[1].target if (gpu := found_gpu()) else "cpu-wave64"
    return f"{default_build_target()} to build, {runs} to run"
