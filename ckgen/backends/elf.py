"""Reads the sections and symbols of a code object, a little-endian 64-bit ELF file on either vendor."""

import struct
from dataclasses import dataclass

from ckgen.errors import CkgenError

_FUNCTION = 2  # STT_FUNC


@dataclass(frozen=True)
class Section:
    name: str
    address: int
    size: int
    data: bytes  # meaningless where the section only reserves `size` bytes


@dataclass(frozen=True)
class KernelSymbol:
    index: int  # in the symbol table
    machine_code: bytes


def sections(code: bytes) -> list[Section]:
    if not code.startswith(b"\x7fELF\x02\x01"):
        raise CkgenError("the code object is not a 64-bit ELF file")
    try:
        table, entry_size, count, names_index = struct.unpack_from("<Q10xHHH", code, 0x28)
        headers = [struct.unpack_from("<I12xQQQ", code, table + i * entry_size) for i in range(count)]
        names = headers[names_index][2]
        return [
            Section(_string(code, names + name), address, size, code[offset : offset + size])
            for name, address, offset, size in headers
        ]
    except (struct.error, IndexError, ValueError) as error:
        raise CkgenError("the code object is damaged") from error


def section(code: bytes, name: str) -> Section:
    """The section of this name; an empty one if there is none."""
    return next((found for found in sections(code) if found.name == name), Section(name, 0, 0, b""))


def function(code: bytes, symbol: str) -> KernelSymbol:
    names = section(code, ".strtab").data
    symbols = struct.iter_unpack("<IBxHQQ", section(code, ".symtab").data)
    for index, (name, kind, home, address, size) in enumerate(symbols):
        if kind & 0xF == _FUNCTION and _string(names, name) == symbol:
            text = sections(code)[home]
            start = address - text.address
            return KernelSymbol(index, text.data[start : start + size])
    raise CkgenError(f"the code object has no kernel named {symbol}")


def _string(data: bytes, start: int) -> str:
    return data[start : data.index(0, start)].decode()
