"""The properties of AMD's and NVIDIA's chips, from a target's name alone."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ckgen.backends.protocol import Target

KB = 1024
VENDORS = ("amd", "nvidia")

_AMD_NAME = re.compile(r"(gfx([6-9]|1[0-9])[0-9][0-9a-f])(:[a-z]+[+-])*")
_AMD_UNITS = {  # compute units of the best-known card
    "gfx906": 60,
    "gfx908": 120,
    "gfx90a": 104,
    "gfx942": 304,
    "gfx950": 256,
    "gfx1030": 80,
    "gfx1100": 96,
    "gfx1151": 40,
    "gfx1201": 64,
}
_AMD_INTEGRATED = re.compile(r"gfx(90[29c]|1013|103[356]|1103|115.)")

_NVIDIA_NAME = re.compile(r"sm_([1-9][0-9]{1,2})[af]?")
_NVIDIA = {  # multiprocessors, threads on each, KB of shared memory for a block and on each, cluster
    70: (80, 2048, 96, 96, 1),
    75: (40, 1024, 64, 64, 1),
    80: (108, 2048, 163, 164, 1),
    86: (84, 1536, 99, 100, 1),
    89: (128, 1536, 99, 100, 1),
    90: (132, 2048, 227, 228, 16),
    100: (148, 2048, 227, 228, 16),
    103: (148, 2048, 227, 228, 16),
    120: (170, 1536, 99, 100, 1),
}


def amd(name: str) -> Target | None:
    """Features (`gfx942:xnack-`) are dropped: code built without them loads under any."""
    if not (match := _AMD_NAME.fullmatch(name)):
        return None
    chip = match[1]
    wave_size = 64 if int(match[2]) < 10 else 32
    lds = 160 * KB if chip == "gfx950" else 64 * KB
    target = Target(chip, "prelude/amd.hip", wave_size, _AMD_UNITS.get(chip, 64), 32 * wave_size, lds, lds)
    simds, registers, _ = amd_register_file(target)
    return replace(
        target,
        scarce_arithmetic=True,
        registers_per_unit=simds * registers * wave_size,
        bytes_per_us=17_400,  # these two are an MI300X's, and stand for all
        instructions_per_us=134_400,
    )


def vendor_of(name: str) -> str | None:
    """One of VENDORS; None for a target of neither, such as the CPU."""
    return "amd" if _AMD_NAME.fullmatch(name) else "nvidia" if _NVIDIA_NAME.fullmatch(name) else None


def is_integrated(name: str) -> bool:
    """Whether a target is a Radeon inside a processor, which the driver does not say."""
    return bool(_AMD_INTEGRATED.fullmatch(name))


def amd_register_file(target: Target) -> tuple[int, int, int]:
    """SIMDs in a compute unit, vector registers for each lane of one, and their allocation step."""
    if target.name in ("gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"):
        return 2, 1536, 24
    if target.wave_size == 32:
        return 2, 1024, 16
    return (4, 512, 8) if target.name.startswith(("gfx90a", "gfx94", "gfx95")) else (4, 256, 4)


def nvidia(name: str) -> Target | None:
    """An unlisted chip gets what every chip of its age has."""
    if not (match := _NVIDIA_NAME.fullmatch(name)):
        return None
    capability = int(match[1])
    unlisted = _NVIDIA[86] if capability >= 80 else (40, 1024, 48, 64, 1)
    units, threads, per_block, per_unit, cluster = _NVIDIA.get(capability, unlisted)
    target = Target(name, "prelude/nvidia.hip", 32, units, threads, per_block * KB, per_unit * KB, cluster)
    return replace(target, resident_units=units * (capability >= 80))  # Older chips cannot copy ahead.


def plain(name: str) -> str:
    """The target of a device, which has no suffix: sm_90 for sm_90a."""
    return name.rstrip("af") if _NVIDIA_NAME.fullmatch(name) else name


def runs_on(built: str, present: str) -> bool:
    """NVIDIA's code also runs on later chips of its generation, unless its target ends in a."""
    chip = plain(built)
    if chip == present or not _NVIDIA_NAME.fullmatch(built) or built.endswith("a"):
        return chip == present
    return chip[:-1] == present[:-1] and chip < present


def best_for(present: str, built: Iterable[str]) -> str:
    """The nearest of the built targets that run on a device, or else the device's own."""
    able = (name for name in built if runs_on(name, present))
    return max(able, key=lambda name: (plain(name), name == present), default=present)
