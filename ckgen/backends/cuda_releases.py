"""Keeps NVIDIA's driver, cuda-bindings and NVRTC to releases of CUDA that work together."""

import ctypes
from importlib.metadata import PackageNotFoundError, files, version

_FIRST_DRIVERS = {12: 525, 13: 580}  # by the major release of CUDA


def bindings_release() -> int:
    return int(version("cuda-bindings").partition(".")[0])


def prefer_matching_nvrtc() -> None:
    """Loads CUDA 12's NVRTC for CUDA 12's bindings. They would take the newest, unless one is loaded."""
    try:
        wheel = files("nvidia-cuda-nvrtc-cu12") if bindings_release() == 12 else None
    except PackageNotFoundError:
        return
    for file in wheel or ():
        if file.name == "libnvrtc.so.12":
            ctypes.CDLL(str(file.locate()))


def mismatch(driver: int, parts: dict[str, int]) -> str | None:
    """Says which of the parts are too new for the driver. Each is given by its major release of CUDA."""
    newer = {name: release for name, release in parts.items() if release > driver}
    if not newer:
        return None
    needed = max(newer.values())
    remedy = f"install driver {_FIRST_DRIVERS[needed]} or later" if needed in _FIRST_DRIVERS else "update it"
    other_remedy = ", or run `pip install 'ckgen[nvidia-cu12]'`" if driver == 12 else ""
    named = " and ".join(f"{name} {release}" for name, release in newer.items())
    return f"the NVIDIA driver supports CUDA {driver}, which is too old for {named}; {remedy}{other_remedy}"
