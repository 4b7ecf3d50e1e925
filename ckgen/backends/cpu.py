"""The CPU back end: runs GPU kernels with a fiber for each thread, to check them.

The fibers and the checks are in templates/prelude/, and so inside every code object.
"""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from time import perf_counter

from ckgen.backends.protocol import Device, Launch, Refused, Target
from ckgen.errors import CkgenError
from ckgen.system.files import checksum

_CHIP = Target("", "prelude/cpu.hip", 32, 8, 2048, 227 << 10, 228 << 10, cluster_size=16, resident_units=4)
_TARGETS = {  # Wave 64 takes AMD's forms of arithmetic, and wave 32 NVIDIA's.
    name: replace(_CHIP, name=name, wave_size=wave, scarce_arithmetic=wave == 64)
    for name, wave in (("cpu-wave32", 32), ("cpu-wave64", 64))
}
_OPTIONS = (
    *("-std=c++17", "-Og", "-pipe", "-Werror=return-type", "-fPIC", "-fvisibility=hidden"),
    *("-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno", "-fno-exceptions", "-fno-rtti"),
    *("-fno-asynchronous-unwind-tables", "-fno-stack-protector", "-fno-threadsafe-statics"),
    *("-shared", "-nostdlib", "-s", "-Wl,-z,defs", "-x", "c++", "-", "-lm", "-lc", "-lgcc"),
)
_REFUSED = 2  # the status of a resident launch with too many blocks
_ALIGNMENT = 256  # of allocations, as on a GPU


class _LaunchHost(ctypes.Structure):
    _fields_ = (("memory", ctypes.c_void_p), ("fault", ctypes.c_char * 248))


_host = _LaunchHost()  # one set of stacks serves every code object, so launches take turns
_turn = threading.Lock()
os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


def host_compiler() -> list[str]:
    """The host's C++ compiler, by its full path, with any options that CXX gives it."""
    try:
        chosen = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise CkgenError(f"CXX is not a command: {error}") from None
    names = chosen[:1] or ["c++", "g++", "clang++"]
    for name in names:
        if path := shutil.which(name):
            return [path, *chosen[1:]]
    raise CkgenError(
        f"the CPU back end needs a C++ compiler and found no {' or '.join(names)}; "
        "install g++ or clang++, or set CXX"
    )


@cache
def _library(code: bytes) -> ctypes.CDLL:
    """The loader knows a library by its path, so each has a path of its own. It outlives the file."""
    with tempfile.TemporaryDirectory(prefix="ckgen-") as folder:
        path = Path(folder, f"{checksum(code)[:16]}.so")
        path.write_bytes(code)
        return ctypes.CDLL(str(path))


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.aligned_alloc.argtypes = (ctypes.c_size_t, ctypes.c_size_t)
    libc.aligned_alloc.restype = ctypes.c_void_p
    return libc


class CpuBackend:
    """Launches are synchronous, and ignore the stream."""

    dlpack_device = 1
    suffix = ".so"

    def target(self, name: str) -> Target | None:
        return _TARGETS.get(name)

    def compiler(self) -> str:
        path, *options = host_compiler()
        program = Path(path).resolve()
        status = program.stat()
        identity = f"{program} ({platform.machine()}, {status.st_size} bytes, {int(status.st_mtime)})"
        return " ".join([identity, *options, *_OPTIONS])

    def compile(self, source: str, target: Target) -> bytes:
        command = host_compiler()
        try:
            with tempfile.TemporaryDirectory(prefix="ckgen-") as folder:
                output = Path(folder, "kernels.so")
                arguments = [*command, *_OPTIONS, "-o", str(output)]
                done = subprocess.run(arguments, input=source.encode(), capture_output=True)
                if done.returncode:
                    log = done.stderr.decode(errors="replace").strip()
                    raise CkgenError(f"{command[0]} failed with status {done.returncode}:\n{log}")
                return output.read_bytes()
        except OSError as error:
            raise CkgenError(f"cannot compile with {command[0]}: {error}") from None

    def devices(self) -> list[Device]:
        return [Device(0, f"CPU ({platform.machine()})", "cpu-wave64")]

    def load(self, launch: Launch, device: int) -> Callable[[int], None]:
        try:
            entry = _library(launch.code)[launch.symbol]
        except AttributeError:
            raise CkgenError(f"cannot load {launch.symbol}: the code object has no such kernel") from None
        except OSError as error:
            raise CkgenError(
                f"cannot load {launch.symbol}: {error}; TMPDIR must have room, and let programs run"
            ) from None
        shape = (ctypes.c_uint32 * 8)()

        def resize(grid: tuple[int, int, int], block: int, shared_bytes: int) -> None:
            sizes = (*grid, block, shared_bytes, launch.cluster, len(launch.arguments), launch.resident)
            if min(sizes) < 0 or max(sizes) >= 2**32:
                raise CkgenError(
                    f"{launch.symbol}: the grid, block and other sizes {sizes} must fit in 32 bits"
                )
            shape[:] = list(sizes)

        def run(stream: int) -> None:
            arguments = bytes(launch.arguments)
            with _turn:
                status = entry(shape, arguments, ctypes.byref(_host))
                if status == _REFUSED:
                    raise Refused(f"{launch.symbol} has too many blocks to be resident")
                if status:
                    raise CkgenError(f"{launch.symbol}: {_host.fault.decode()}")

        resize(launch.grid, launch.block, launch.shared_bytes)
        run.resize = resize  # type: ignore[attr-defined]
        return run

    def allocate(self, size: int, device: int) -> int:
        padded = (size // _ALIGNMENT + 1) * _ALIGNMENT
        if 0 <= size < 2**63 and (pointer := _libc().aligned_alloc(_ALIGNMENT, padded)):
            return pointer
        raise CkgenError(f"cannot allocate {size} bytes of host memory")

    def free(self, pointer: int, device: int) -> None:
        _libc().free(ctypes.c_void_p(pointer))

    def copy(self, destination: int, source: int, size: int, device: int) -> None:
        ctypes.memmove(destination, source, size)

    def synchronize(self, device: int) -> None:
        pass

    def time(self, enqueue: Callable[[int], None], device: int, repeats: int) -> list[float]:
        seconds = []
        for _ in range(repeats):
            start = perf_counter()
            enqueue(0)
            seconds.append(perf_counter() - start)
        return seconds
