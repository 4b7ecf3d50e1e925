"""A kernel's instructions, decoded for the interpreter."""

import ctypes
from collections.abc import Iterable
from functools import lru_cache

from ckgen.backends.protocol import Target
from ckgen.errors import CkgenError
from ckgen.simulator import interface
from ckgen.simulator.interpreter import operations
from ckgen.simulator.lowering import cost_of, lower
from ckgen.simulator.syntax import NotModelled

_SIZE = ctypes.sizeof(interface.Instruction)


class MachineProgram:
    """`lines` has each instruction's offset in the code object, ascending, and its text."""

    def __init__(self, lines: Iterable[tuple[int, str]], entry: int, target: Target) -> None:
        self._entry = entry
        self._lines: list[tuple[int, str]] = []  # There is one for each step.
        steps = []
        unknown: dict[str, str] = {}
        for offset, text in lines:
            try:
                steps.append(_encoded(text, target))
            except NotModelled as error:
                what = f"{error} in" if error.args else "the instruction"
                unknown.setdefault(text.split()[0], f"{what} `{text}`")
            else:
                self._lines += [(offset, text)] * (len(steps[-1]) // _SIZE)
        if unknown:
            raise CkgenError(f"the simulator does not know {', '.join(unknown.values())}")
        offsets = [offset for offset, _ in self._lines]
        self.instructions = b"".join(steps)
        self.offsets = (ctypes.c_uint32 * len(offsets))(*offsets)
        self.first_step = offsets.index(entry)

    def describe(self, step: int) -> str:
        """A step's instruction, with the offset that `ckgen inspect --asm` shows."""
        offset, text = self._lines[step]
        return f"`{text}` at {offset - self._entry:06x}"


@lru_cache(maxsize=1 << 16)
def _encoded(text: str, target: Target) -> bytes:
    encoded = b""
    for step in lower(text, target):
        cost = 0 if encoded else cost_of(text)
        fields = operations()[step.name], cost, step.space, step.bytes, step.clamps, tuple(step.operands)
        encoded += bytes(interface.Instruction(*fields))
    return encoded
