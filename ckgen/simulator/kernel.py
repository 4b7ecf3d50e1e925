"""A loaded kernel, and the state in which a launch of it starts, as LLVM's AMDGPU guide defines it."""

import ctypes
import struct
from collections.abc import Iterator
from functools import lru_cache

from ckgen.backends import comgr, machine_code
from ckgen.backends.protocol import Launch, Target
from ckgen.errors import CkgenError
from ckgen.simulator.interface import Dispatch
from ckgen.simulator.program import MachineProgram
from ckgen.simulator.syntax import TRAP_REGISTERS

# These are LDS bytes, scratch bytes, the entry's offset, COMPUTE_PGM_RSRC1 and 2, and the code's properties.
_DESCRIPTOR = struct.Struct("<II8xq24xIIH")
# Each bit of the properties asks for this many words of user SGPRs.
_USER_WORDS = {"scratch": 4, "packet": 2, "queue": 2, "arguments": 2, "id": 2, "flat_scratch": 2, "size": 1}
_PACKET = struct.Struct("<4x3H2x3I40x")  # These are the block's and the grid's sizes in a dispatch packet.
_WAVE_32 = 1 << 10
_USUAL_FLOAT_MODE = 0xF0  # It rounds to nearest even, and keeps denormals.
_ALL_REGISTERS = 512


class LoadedKernel:
    def __init__(self, code: bytes, symbol: str, target: Target) -> None:
        self.target = target
        self.metadata = machine_code.amd_kernel(code, symbol)
        image = machine_code.loaded_image(code)
        self.image = ctypes.create_string_buffer(image)
        functions = machine_code.amd_functions(code, symbol)
        descriptor = machine_code.symbol_address(code, self.metadata[".symbol"])
        fields = _DESCRIPTOR.unpack_from(image, descriptor)
        self._shared_bytes, self._private_bytes, entry, modes, self._system, self._properties = fields
        if modes >> 12 & 0xFF != _USUAL_FLOAT_MODE:
            raise CkgenError("the simulator knows only the usual rounding, with denormals")
        if bool(self._properties & _WAVE_32) != (target.wave_size == 32):
            raise CkgenError(f"the code is not for {target.name}'s waves of {target.wave_size}")
        self.program = MachineProgram(self._lines(image, functions), descriptor + entry, target)

    def _lines(self, image: bytes, functions: list[range]) -> Iterator[tuple[int, str]]:
        for function in functions:
            for offset, text in comgr.instructions(image[function.start : function.stop], self.target.name):
                yield function.start + offset, text

    def argument_segment(self, launch: Launch) -> bytes:
        """The argument struct, the hidden arguments that follow it, and then a dispatch packet."""
        size = self.metadata[".kernarg_segment_size"]
        segment = bytearray(-(-size // 64) * 64)
        values = {"hidden_grid_dims": 3, "hidden_dynamic_lds_size": launch.shared_bytes}
        for axis, blocks, threads in zip("xyz", launch.grid, (launch.block, 1, 1), strict=True):
            values[f"hidden_block_count_{axis}"] = blocks
            values[f"hidden_group_size_{axis}"] = threads
        for argument in self.metadata[".args"]:
            kind, offset, size = argument[".value_kind"], argument[".offset"], argument[".size"]
            content = launch.arguments if kind == "by_value" else values.get(kind, 0).to_bytes(size, "little")
            if len(content) != size:
                raise CkgenError(f"it takes {size} bytes of arguments, and was given {len(content)}")
            segment[offset : offset + size] = content
        return bytes(segment) + _PACKET.pack(
            launch.block, 1, 1, launch.grid[0] * launch.block, *launch.grid[1:]
        )

    def check(self, launch: Launch) -> None:
        """Refuses what HIP would."""
        most_threads = self.metadata[".max_flat_workgroup_size"]
        shared_bytes = self._shared_bytes + launch.shared_bytes
        if launch.cluster > 1:
            raise CkgenError(f"it needs a cluster of {launch.cluster} blocks; HIP has none")
        if not 1 <= launch.block <= most_threads:
            raise CkgenError(f"its block has {launch.block} threads; it may have 1 to {most_threads}")
        if min(launch.grid) < 1 or launch.grid[0] * launch.block >= 2**32 or max(launch.grid[1:]) >= 2**16:
            raise CkgenError(f"its grid, {launch.grid}, is empty or too large")
        if not self._shared_bytes <= shared_bytes <= self.target.shared_per_block:
            raise CkgenError(
                f"it asks for {shared_bytes} bytes of LDS; a block has {self.target.shared_per_block}"
            )

    def dispatch(self, launch: Launch, segment: range) -> Dispatch:
        """All but the regions and the variations. `segment` has the addresses of the argument segment."""
        addresses = {"arguments": segment.start, "packet": segment.stop - _PACKET.size}
        user_scalars = [
            addresses.get(name, 0) >> 32 * word
            for bit, (name, words) in enumerate(_USER_WORDS.items())
            if self._properties >> bit & 1
            for word in range(words)
        ]
        return Dispatch(
            instructions=self.program.instructions,
            offsets=self.program.offsets,
            instruction_count=len(self.program.offsets),
            entry=self.program.first_step,
            image=ctypes.addressof(self.image),
            grid=launch.grid,
            block=launch.block,
            lanes=self.target.wave_size,
            vector_registers=_ALL_REGISTERS
            if self.metadata.get(".agpr_count")
            else self.metadata[".vgpr_count"],
            shared_bytes=self._shared_bytes + launch.shared_bytes,
            private_bytes=self._private_bytes,
            user_scalars=tuple(user_scalars),
            user_scalar_count=len(user_scalars),
            block_id_registers=self._block_id_registers(),
            packs_block_ids=self._ids_are_in_trap_registers(),
        )

    def _ids_are_in_trap_registers(self) -> bool:
        return self.target.name.startswith("gfx12")

    def _block_id_registers(self) -> tuple[int, ...]:
        if self._ids_are_in_trap_registers():
            return TRAP_REGISTERS + 9, TRAP_REGISTERS + 7, -1
        after_user_scalars = iter(range(self._system >> 1 & 31, 64))
        return tuple(next(after_user_scalars) if self._system >> 7 + axis & 1 else -1 for axis in range(3))


loaded = lru_cache(maxsize=64)(LoadedKernel)
