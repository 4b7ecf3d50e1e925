"""Code that the simulator runs, but that a real chip may get wrong."""

import re

from ckgen.backends.machine_code import instructions_of
from ckgen.errors import CkgenError

# These chips can read a scalar register before it is written, unless the code waits with s_wait_alu.
# LLVM adds such waits from release 20 on (llvm-project 100067 and 118750), dozens to each of our kernels.
_NEED_WAITS = ("gfx1200", "gfx1201")
_WAIT = re.compile(rb"(?:....)*?.[\xf0-\xff]\x88\xbf", re.DOTALL)


def check_for_real_chip(code: bytes, target: str) -> None:
    if target in _NEED_WAITS and not _WAIT.match(instructions_of(code)):
        raise CkgenError(
            f"this code may give wrong results on a real {target}, since its compiler is too old to add the "
            "waits that the chip needs; install ROCm 6.4.1 or later, set ROCM_PATH to it, and build again"
        )
