"""What Linux's amdgpu driver shows of the GPUs, which needs no ROCm."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ckgen.backends import chips

_SYSTEM = Path("/")
_COMPUTE, _WSL = "dev/kfd", "dev/dxg"
_AMD_VENDOR = "0x1002"
_GPU_CLASSES = ("0x03", "0x12")  # PCI's display controllers and processing accelerators
_FILTERS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_PASS_DEVICES = "start the container with `--device /dev/kfd --device /dev/dri`"


def present() -> bool:
    """Whether AMD's driver is there, without which no runtime can find a GPU."""
    return any(os.path.exists(_SYSTEM / name) for name in (_COMPUTE, _WSL))


def targets() -> list[str]:
    """The target of each GPU that the driver has, discrete ones first."""
    found = []
    for node in sorted(_SYSTEM.glob("sys/class/kfd/kfd/topology/nodes/*")):
        # The number is 90010 for gfx90a, and 0 for a CPU.
        if match := re.search(r"^gfx_target_version (\d+)(\d\d)(\d\d)$", _read(node / "properties"), re.M):
            major, minor, stepping = map(int, match.groups())
            found.append(f"gfx{major}{minor:x}{stepping:x}")
    return sorted(filter(chips.amd, found), key=chips.is_integrated)


def obstacles() -> Iterator[str]:
    """All that keeps a runtime from the GPUs, each with its remedy."""
    compute = _SYSTEM / _COMPUTE
    if not present():
        if _on_the_bus():
            yield f"an AMD GPU is on the PCI bus, but {compute} is missing: load amdgpu, or {_PASS_DEVICES}"
        else:
            yield f"there is no {compute}, and no AMD GPU on the PCI bus"
        return
    if os.path.exists(compute):
        if refusal := _refusal(compute):
            yield refusal
        refusals = [_refusal(node) for node in sorted(_SYSTEM.glob("dev/dri/renderD*"))]
        if not refusals:
            yield f"{_SYSTEM / 'dev/dri'} has no render node: {_PASS_DEVICES}"
        elif all(refusals):
            yield refusals[0]
    for name in _FILTERS:
        if name in os.environ:
            yield f'{name} is "{os.environ[name]}", which hides every GPU that it does not list'


def _refusal(device: Path) -> str:
    """Why a device cannot be opened as the runtime opens it; empty if it can."""
    try:
        os.close(os.open(device, os.O_RDWR))
    except PermissionError as error:
        return f"{device} cannot be opened ({error.strerror}): join its group, {_group(device)}"
    except OSError as error:
        return f"{device} cannot be opened ({error.strerror})"
    return ""


def _group(device: Path) -> str:
    with suppress(KeyError):  # A container may have no name for the host's group.
        return device.group()
    return str(device.stat().st_gid)


def _on_the_bus() -> bool:
    return any(
        _read(device / "vendor") == _AMD_VENDOR and _read(device / "class").startswith(_GPU_CLASSES)
        for device in _SYSTEM.glob("sys/bus/pci/devices/*")
    )


def _read(path: Path) -> str:
    with suppress(OSError):  # A container cannot read the nodes of GPUs that it was not given.
        return path.read_text().strip()
    return ""
