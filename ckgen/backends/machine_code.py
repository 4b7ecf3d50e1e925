"""What a compiled kernel uses of a chip, read from its code object with no GPU."""

import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

from ckgen.backends import chips, comgr, cuda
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
    """What a code object's kernel uses when it is launched with this block size and dynamic shared memory."""
    read = _describe_amd if _is_amd(target) else _describe_nvidia
    return read(code, symbol, target, block, shared_bytes)


def disassemble(code: bytes, target: Target, symbol: str) -> str:
    is_amd = _is_amd(target)
    instructions = kernel_code(code, symbol)
    if is_amd:
        return comgr.disassemble(instructions, target.name)
    listing = _nvidia_listing(code).partition(f"\n.text.{symbol}:\n")[2]
    return listing.partition("\n//-----")[0].rstrip()


def kernel_code(code: bytes, symbol: str) -> bytes:
    """One kernel's instructions."""
    entry = _kernel_symbol(code, symbol)[1]
    text = _elf(code).get_section(entry["st_shndx"])
    start = entry["st_value"] - text["sh_addr"]
    return text.data()[start : start + entry["st_size"]]


def instructions_of(code: bytes) -> bytes:
    """The instructions of all the kernels in one of AMD's code objects."""
    return _elf(code).get_section_by_name(".text").data()


def amd_kernel(code: bytes, symbol: str) -> dict[str, Any]:
    """What an AMD code object's metadata says of one kernel."""
    kernels = _amd_metadata(code)
    if symbol not in kernels:
        raise CkgenError(f"the code object has no kernel named {symbol}")
    return kernels[symbol]


def amd_functions(code: bytes, symbol: str) -> list[range]:
    """The addresses, ascending, of one kernel and of every function that a kernel may call."""
    other_kernels = _amd_metadata(code).keys() - {symbol}
    functions = {
        range(entry["st_value"], entry["st_value"] + entry["st_size"])
        for entry in _symbols(code)
        if entry["st_info"]["type"] == "STT_FUNC" and entry.name not in other_kernels
    }
    return sorted(functions, key=lambda function: function.start)


def symbol_address(code: bytes, name: str) -> int:
    for entry in _symbols(code):
        if entry.name == name:
            return entry["st_value"]
    raise CkgenError(f"the code object has no symbol named {name}")


def loaded_image(code: bytes) -> bytes:
    """The code object as it lies in memory, from address 0."""
    image = bytearray()
    for segment in _elf(code).iter_segments("PT_LOAD"):
        image += bytes(segment["p_vaddr"] - len(image))
        image += segment.data().ljust(segment["p_memsz"], b"\0")
    return bytes(image)


def _elf(code: bytes) -> Any:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        file = ELFFile(BytesIO(code))
        file.has_section(".symtab")  # reads the table of sections
    except ELFError as error:
        raise CkgenError(f"the code object is damaged: {error}") from None
    return file


@lru_cache(maxsize=4)
def _symbols(code: bytes) -> list[Any]:
    return [entry for table in _elf(code).iter_sections("SHT_SYMTAB") for entry in table.iter_symbols()]


def _kernel_symbol(code: bytes, name: str) -> tuple[int, Any]:
    """A kernel's index in the symbol table, and its entry there."""
    for index, entry in enumerate(_symbols(code)):
        if entry.name == name and entry["st_info"]["type"] == "STT_FUNC":
            return index, entry
    raise CkgenError(f"the code object has no kernel named {name}")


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
    kernel = amd_kernel(code, symbol)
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


@lru_cache(maxsize=4)
def _amd_metadata(code: bytes) -> dict[str, Any]:
    from msgspec import msgpack

    for section in _elf(code).iter_sections("SHT_NOTE"):
        for note in section.iter_notes():
            if note["n_type"] == _AMD_METADATA:
                kernels = msgpack.decode(note["n_descdata"])["amdhsa.kernels"]
                return {kernel[".name"]: kernel for kernel in kernels}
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
    index = struct.pack("<I", _kernel_symbol(code, symbol)[0])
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
    sizes = {section.name: section["sh_size"] for section in _elf(code).iter_sections()}
    static = sizes.get(f".nv.shared.{symbol}", 0)
    if any(name.startswith(".nv.shared.reserved") for name in sizes):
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


def _nvidia_attributes(code: bytes, name: str) -> Iterator[tuple[int, bytes]]:
    """A record is a form, an attribute and 16 bits, which in form 4 are the size of a value that follows."""
    section = _elf(code).get_section_by_name(name)
    data = section.data() if section else b""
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


def _nvdisasm() -> str | None:
    return cuda.find_program("nvdisasm") or shutil.which("nvdisasm")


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
