"""What a compiled kernel uses of a chip, read from its code object with no GPU."""

import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ckgen.backends import chips, comgr, cuda, elf
from ckgen.backends.protocol import Target
from ckgen.errors import CkgenError, InputError

_AMD_METADATA = 32  # NT_AMDGPU_METADATA
_REGISTER_COUNT, _FRAME_SIZE, _ANNOTATIONS = 0x2F, 0x11, 0x55  # a cubin's EIATTR_*
_SPILL = 1  # a kind of annotation
_RESERVED_SHARED = 1024  # what CUDA keeps of each block's shared memory, from sm_80 on


@dataclass(frozen=True)
class Resources:
    registers: int  # vector registers of a thread
    scalar_registers: int  # of a wave; 0 on NVIDIA
    lds_bytes: int  # of a block, static and dynamic
    scratch_bytes: int  # of a thread
    spills: int  # registers on AMD, instructions on NVIDIA
    occupancy: float  # an estimate of the share of a compute unit's threads that can be resident
    widest_load: int | None  # bytes of global memory; None where there is no disassembler
    widest_store: int | None


def resources_of(code: bytes, symbol: str, target: Target, block: int, shared_bytes: int) -> Resources:
    """One kernel of a code object, launched with this block size and dynamic shared memory."""
    read = _describe_amd if _is_amd(target) else _describe_nvidia
    return read(code, symbol, target, block, shared_bytes)


def disassemble(code: bytes, target: Target, symbol: str) -> str:
    is_amd = _is_amd(target)
    function = elf.function(code, symbol)
    if is_amd:
        return comgr.disassemble(function.machine_code, target.name)
    listing = _nvidia_listing(code).partition(f"\n.text.{symbol}:\n")[2]
    return listing.partition("\n//-----")[0].rstrip()


def _is_amd(target: Target) -> bool:
    if not (chips.amd(target.name) or chips.nvidia(target.name)):
        raise InputError(f"{target.name} has no GPU machine code; name a target such as gfx942 or sm_90")
    return chips.amd(target.name) is not None


def _occupancy(target: Target, block: int, waves_by_registers: int, shared_bytes: int) -> float:
    waves = -(-block // target.wave_size)
    most = target.threads_per_unit // target.wave_size
    blocks = min(min(most, waves_by_registers) // waves, target.shared_per_unit // max(shared_bytes, 1))
    if chips.nvidia(target.name):
        blocks = min(blocks, 32 if most == 64 else 16)
    return blocks * waves / most


def _round_up(value: int, step: int) -> int:
    return max(-(-value // step), 1) * step


def _describe_amd(code: bytes, symbol: str, target: Target, block: int, shared_bytes: int) -> Resources:
    assembly = disassemble(code, target, symbol)
    kernel = _amd_metadata(code)[symbol]
    registers = kernel[".vgpr_count"]
    lds = kernel[".group_segment_fixed_size"] + shared_bytes
    simds, register_file, step = chips.amd_register_file(target)
    waves = simds * (register_file // _round_up(registers, step))
    return Resources(
        registers=registers,
        scalar_registers=kernel[".sgpr_count"],
        lds_bytes=lds,
        scratch_bytes=kernel[".private_segment_fixed_size"],
        spills=kernel.get(".vgpr_spill_count", 0) + kernel.get(".sgpr_spill_count", 0),
        occupancy=_occupancy(target, block, waves, lds),
        widest_load=_widest_amd(assembly, "load"),
        widest_store=_widest_amd(assembly, "store"),
    )


def _amd_metadata(code: bytes) -> dict[str, Any]:
    import msgpack

    notes = elf.section(code, ".note").data
    while notes:
        name_size, size, kind = struct.unpack_from("<III", notes)
        start = 12 + _round_up(name_size, 4)
        if kind == _AMD_METADATA:
            kernels = msgpack.unpackb(notes[start : start + size])["amdhsa.kernels"]
            return {kernel[".name"]: kernel for kernel in kernels}
        notes = notes[start + _round_up(size, 4) :]
    raise CkgenError("the code object has no AMDGPU metadata")


def _widest_amd(assembly: str, access: str) -> int:
    """Up to gfx10 a width is spelled `ubyte`, `short` or `dwordx4`, and from gfx11 on `u8` or `b128`."""
    widths = [0]
    for name in re.findall(rf"\b(?:global|flat)_{access}_(\w+)", assembly):
        if bits := re.search(r"(?:^|_)[biu](\d+)$", name):
            widths.append(int(bits[1]) // 8)
        elif words := re.search(r"dword(?:x(\d))?", name):
            widths.append(4 * int(words[1] or 1))
        else:
            widths.append(2 if "short" in name else 1)
    return max(widths)


def _describe_nvidia(code: bytes, symbol: str, target: Target, block: int, shared_bytes: int) -> Resources:
    index = struct.pack("<I", elf.function(code, symbol).index)
    values = {
        attribute: int.from_bytes(value[4:], "little")
        for attribute, value in _nvidia_attributes(code, ".nv.info")
        if value[:4] == index
    }
    spills = sum(
        kind == _SPILL
        for attribute, value in _nvidia_attributes(code, f".nv.info.{symbol}")
        if attribute == _ANNOTATIONS
        for kind in memoryview(value).cast("I")[::2]
    )
    static = elf.section(code, f".nv.shared.{symbol}").size
    if any(section.name.startswith(".nv.shared.reserved") for section in elf.sections(code)):
        static = max(static - _RESERVED_SHARED, 0)
    lds = static + shared_bytes
    registers = values[_REGISTER_COUNT]
    waves = 4 * (512 // _round_up(registers, 8))  # four schedulers, with 512 registers for each lane
    assembly = disassemble(code, target, symbol) if _nvdisasm() else None
    return Resources(
        registers=registers,
        scalar_registers=0,
        lds_bytes=lds,
        scratch_bytes=values.get(_FRAME_SIZE, 0),
        spills=spills,
        occupancy=_occupancy(target, block, waves, lds + target.shared_per_unit - target.shared_per_block),
        widest_load=_widest_nvidia(assembly, "LDG|LDGSTS|LD") if assembly else None,
        widest_store=_widest_nvidia(assembly, "STG|ST") if assembly else None,
    )


def _nvidia_attributes(code: bytes, section: str) -> Iterator[tuple[int, bytes]]:
    """A record is a form, an attribute and 16 bits, which in form 4 are the size of a value that follows."""
    data = elf.section(code, section).data
    offset = 0
    while offset < len(data):
        form, attribute, size = struct.unpack_from("<BBH", data, offset)
        offset += 4
        if form == 4:
            yield attribute, data[offset : offset + size]
            offset += size


def _widest_nvidia(assembly: str, instructions: str) -> int:
    widths = [0]
    for modifiers in re.findall(rf"\s(?:{instructions})(\.E\S*)", assembly):
        bits = re.search(r"\.[US]?(\d+)\b", modifiers)
        widths.append(int(bits[1]) // 8 if bits else 4)
    return max(widths)


def _nvdisasm() -> Path | str | None:
    return cuda.from_wheel("bin/nvdisasm") or shutil.which("nvdisasm")


@lru_cache(maxsize=4)
def _nvidia_listing(code: bytes) -> str:
    """Every kernel at once: nvdisasm is slow to start."""
    if not (nvdisasm := _nvdisasm()):
        raise CkgenError("disassembling NVIDIA code needs nvdisasm; run `pip install 'ckgen[nvidia]'`")
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernels.cubin")
        cubin.write_bytes(code)
        result = subprocess.run([nvdisasm, "--print-code", cubin], capture_output=True, text=True)
    if result.returncode:
        raise CkgenError(f"{nvdisasm} failed: {result.stderr.strip()}")
    return result.stdout
