"""The back ends, and which one serves a target or a tensor. Vendors' packages load only when used."""

import re
from dataclasses import replace
from functools import cache

from ckgen.backends import amd_driver, rocm
from ckgen.backends.cuda import CudaBackend
from ckgen.backends.hip import HipBackend
from ckgen.backends.protocol import Backend, Device, Launch, Target
from ckgen.errors import InputError, unknown
from ckgen.plugins import load_entry_points

__all__ = [
    "Backend",
    "Device",
    "Launch",
    "Target",
    "all_backends",
    "as_found",
    "default_build_target",
    "for_dlpack",
    "found_gpu",
    "register_backend",
    "resolve",
    "unregister_backend",
]

_FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}")
_USUAL_TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_90")
_CPU_TARGETS = ("cpu-wave32", "cpu-wave64")
_DLPACK_CPU = 1
_registered: list[Backend] = []


def register_backend(backend: Backend) -> None:
    """Adds a back end, ahead of the others. It must pickle, since worker processes compile with it."""
    _registered.insert(0, backend)
    found_gpu.cache_clear()


def unregister_backend(backend: Backend) -> None:
    _registered.remove(backend)
    found_gpu.cache_clear()


def all_backends() -> list[Backend]:
    return [*_registered, *_shipped()]


def resolve(name: str) -> tuple[Backend, Target]:
    """A target's back end and properties. `Target.name` is safe as a file's name."""
    for _ in range(2) if isinstance(name, str) else ():
        for backend in all_backends():
            if (target := backend.target(name)) and _FILE_NAME.fullmatch(target.name):
                return backend, target
        load_entry_points()
    raise unknown("target", name, _USUAL_TARGETS + _CPU_TARGETS)


def as_found(name: str) -> Target:
    """A target's properties, with the lower limits of a device here that is only part of the chip."""
    backend, target = resolve(name)
    found = {}
    if target.cluster_size > 1 and hasattr(backend, "largest_cluster"):
        found["cluster_size"] = backend.largest_cluster(target)
    if target.resident_units and hasattr(backend, "resident_units"):
        found["resident_units"] = backend.resident_units(target)
    return replace(target, **found)


def for_dlpack(device_type: int) -> Backend:
    """The back end that runs on memory of this DLDeviceType. Outside ones serve only new types."""
    for backend in (*_shipped(), *_registered):
        if backend.dlpack_device == device_type:
            return backend
    raise InputError(f"no back end runs on the memory of DLPack device type {int(device_type)}")


@cache
def found_gpu() -> tuple[Backend, Device] | None:
    """The first discrete GPU of this machine, or else the first integrated one."""
    integrated = None
    for backend in all_backends():
        for device in backend.devices() if backend.dlpack_device != _DLPACK_CPU else ():
            if not device.integrated:
                return backend, device
            integrated = integrated or (backend, device)
    return integrated


def default_build_target() -> str:
    """With no runtime to reach an AMD GPU, the driver still says which it is."""
    if gpu := found_gpu():
        return gpu[1].target
    return next(iter(amd_driver.targets()), "gfx942") if rocm.supported() else "cpu-wave64"


@cache
def _shipped() -> tuple[Backend, ...]:
    from ckgen.backends.cpu import CpuBackend

    return HipBackend(), CudaBackend(), CpuBackend()
