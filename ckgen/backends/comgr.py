"""ROCm's code object manager, the library under hiprtc: the chips it knows, and its disassembler."""

import ctypes
from collections.abc import Mapping
from functools import cache

from ckgen.backends import rocm
from ckgen.errors import CkgenError

_Read = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p)
_PrintInstruction = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)
_PrintAddress = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_void_p)


@cache
def targets() -> Mapping[str, bytes]:
    """Each with its full name, such as amdgcn-amd-amdhsa--gfx942 or amdgcn-amd-amdhsa-unknown-gfx950."""
    count = ctypes.c_size_t()
    name = ctypes.c_char_p()
    names = []
    _library().amd_comgr_get_isa_count(ctypes.byref(count))
    for index in range(count.value):
        _library().amd_comgr_get_isa_name(ctypes.c_size_t(index), ctypes.byref(name))
        names.append(name.value or b"")
    return {full.decode().split("-", 4)[-1]: full for full in names}


def disassemble(machine_code: bytes, target: str) -> str:
    """One line for each instruction, after its offset."""
    return "\n".join(f"{offset:06x}  {text}" for offset, text in instructions(machine_code, target))


def instructions(machine_code: bytes, target: str) -> list[tuple[int, str]]:
    """Each instruction's offset and text."""
    lines = []
    offset = 0

    def read(start: int, destination: int, size: int, _: object) -> int:
        chunk = machine_code[start : start + size]
        ctypes.memmove(destination, chunk, len(chunk))
        return len(chunk)

    callbacks = (
        _Read(read),
        _PrintInstruction(lambda text, _: lines.append((offset, text.decode().strip()))),
        _PrintAddress(lambda address, _: None),
    )
    library = _library()
    handle = ctypes.c_uint64()
    size = ctypes.c_uint64()
    isa = targets().get(target)
    if not isa or library.amd_comgr_create_disassembly_info(isa, *callbacks, ctypes.byref(handle)):
        raise CkgenError(f"this ROCm cannot disassemble {target}; set ROCM_PATH to a newer one")
    try:
        while offset < len(machine_code):
            address = ctypes.c_uint64(offset)
            if library.amd_comgr_disassemble_instruction(handle, address, None, ctypes.byref(size)):
                raise CkgenError(f"the code has no {target} instruction at offset {offset:#x}")
            offset += size.value
    finally:
        library.amd_comgr_destroy_disassembly_info(handle)
    return lines


@cache
def _library() -> ctypes.CDLL:
    return rocm.open_library(rocm.library("amd_comgr"))
