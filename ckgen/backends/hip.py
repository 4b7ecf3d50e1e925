"""AMD GPUs, through hip-python 6.3 to 10: hiprtc compiles, and HIP's module API launches."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, SupportsInt

from ckgen.backends import amd_driver, chips, comgr, hip_python, rocm
from ckgen.backends.hazards import check_for_real_chip
from ckgen.backends.protocol import Device, Launch, Target
from ckgen.errors import CkgenError

_OPTIONS = (
    "-std=c++17",
    "-O2",  # -O3 takes longer and gives nearly the same code
    "-fno-slp-vectorize",  # it saves no instructions here, and costs time and registers
    rocm.NO_HEADER,  # the prelude needs none, and parsing it is most of a small compile
    "-nogpuinc",  # hiprtc drops this with its header, and a current clang then wants HIP's and C++'s headers
    "-mcode-object-version=5",  # a current clang writes version 6, which runtimes before 6.3 refuse
    "-Wno-constant-logical-operand",  # rendered constants provoke it, and it would bury a real error
    "-fuse-cuid=none",  # or a hash of a temporary path ends up in the code
)
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3  # HIP_LAUNCH_PARAM_*
_RELAXED_CAPTURE = 2  # hipStreamCaptureModeRelaxed
_NON_BLOCKING = 1  # hipStreamNonBlocking


class _Extra(ctypes.Structure):
    """hipModuleLaunchKernel's `extra`. hip-python's own packer would copy the arguments at each launch."""

    _fields_ = [
        ("buffer_tag", ctypes.c_void_p),
        ("buffer", ctypes.POINTER(ctypes.c_char)),
        ("size_tag", ctypes.c_void_p),
        ("size", ctypes.POINTER(ctypes.c_size_t)),
        ("end_tag", ctypes.c_void_p),
    ]


class HipBackend:
    dlpack_device = 10
    suffix = ".hsaco"

    def target(self, name: str) -> Target | None:
        return chips.amd(name)

    def compiler(self) -> str:
        libraries = (path.resolve() for path in _compiler_libraries(os.environ.get("ROCM_PATH")))
        return " ".join([*(f"{path.name} ({path.stat().st_size} bytes)" for path in libraries), *_OPTIONS])

    def compile(self, source: str, target: Target) -> bytes:
        hiprtc = hip_python.hiprtc()
        if target.name not in comgr.targets():  # hiprtc would crash
            raise CkgenError(
                f"the hiprtc in {rocm.library(rocm.HIPRTC).parent} does not know {target.name}; "
                "if that is a real chip, install a ROCm that supports it, and set ROCM_PATH to that"
            )
        options = [option.encode() for option in (f"--offload-arch={target.name}", *_OPTIONS)]
        text = source.encode()
        program = _call(hiprtc.hiprtcCreateProgram, text, b"kernel.hip", 0, [], [])
        try:
            (status,) = hiprtc.hiprtcCompileProgram(program, len(options), options)
            if status:
                log = bytearray(_call(hiprtc.hiprtcGetProgramLogSize, program) + 1)
                _call(hiprtc.hiprtcGetProgramLog, program, log)
                message = log.rstrip(b"\0\n").decode(errors="replace")
                raise CkgenError(f"hiprtc failed for {target.name} ({status.name}):\n{message}")
            code = bytearray(_call(hiprtc.hiprtcGetCodeSize, program))
            _call(hiprtc.hiprtcGetCode, program, code)
            return bytes(code)
        finally:
            hiprtc.hiprtcDestroyProgram(program.createRef())

    def devices(self) -> list[Device]:
        try:
            count = count_devices()
        except CkgenError:  # `ckgen doctor` shows it
            return []
        return [_describe(index) for index in range(count)]

    def load(self, launch: Launch, device: int) -> Callable[[int], None]:
        if launch.cluster > 1:
            raise CkgenError(f"{launch.symbol} needs a cluster of {launch.cluster} blocks; HIP has none")
        hip = hip_python.hip()
        function = _function(launch.code, launch.symbol, device)
        shape = (*launch.grid, launch.block, 1, 1, launch.shared_bytes)
        buffer = ctypes.pointer(ctypes.c_char.from_buffer(launch.arguments))
        size = ctypes.pointer(ctypes.c_size_t(len(launch.arguments)))
        extra = _Extra(_BUFFER_POINTER, buffer, _BUFFER_SIZE, size, _END)

        def enqueue(stream: int) -> None:
            if hip.hipGetDevice()[1] == device:  # HIP does not reliably refuse a launch on the wrong one
                (status,) = hip.hipModuleLaunchKernel(function, *shape, stream, None, ctypes.addressof(extra))
                if status:
                    raise _failure(f"launching {launch.symbol} failed", status)
            else:
                with _on(device):
                    enqueue(stream)

        def resize(grid: tuple[int, int, int], block: int, shared_bytes: int) -> None:
            nonlocal shape
            shape = (*grid, block, 1, 1, shared_bytes)

        enqueue.resize = resize  # type: ignore[attr-defined]
        return enqueue

    def allocate(self, size: int, device: int) -> int:
        with _on(device) as hip:
            return int(_call(hip.hipMalloc, max(size, 1)))

    def free(self, pointer: int, device: int) -> None:
        with _on(device) as hip:
            _call(hip.hipFree, pointer)

    def copy(self, destination: int, source: int, size: int, device: int) -> None:
        with _on(device) as hip:
            _call(hip.hipDeviceSynchronize)  # the copy alone would not wait for non-blocking streams
            if size:
                _call(hip.hipMemcpy, destination, source, size, hip.hipMemcpyKind.hipMemcpyDefault)
                _call(hip.hipDeviceSynchronize)

    def synchronize(self, device: int) -> None:
        with _on(device) as hip:
            _call(hip.hipDeviceSynchronize)

    def is_capturing(self, stream: int, device: int) -> bool:
        capturing = ctypes.c_int()
        with _on(device):
            if status := _library().hipStreamIsCapturing(ctypes.c_void_p(stream), ctypes.byref(capturing)):
                raise _failure("hipStreamIsCapturing failed", status)
        return bool(capturing.value)

    def finish(self, stream: int, device: int) -> bool:
        if self.is_capturing(stream, device):
            return False
        with _on(device) as hip:
            _call(hip.hipStreamSynchronize, stream)
        return True

    def time(self, enqueue: Callable[[int], None], device: int, repeats: int) -> list[float]:
        with _on(device) as hip, ExitStack() as cleanup:
            stream = _timing_stream(device)
            _call(hip.hipDeviceSynchronize)
            _call(hip.hipStreamBeginCapture, stream, hip.hipStreamCaptureMode(_RELAXED_CAPTURE))
            try:
                enqueue(int(stream))
            finally:
                status, graph = hip.hipStreamEndCapture(stream)
                if not status:
                    cleanup.callback(hip.hipGraphDestroy, graph)
            if status:
                raise _failure("the work cannot be captured in a graph", status)
            replay = _call(hip.hipGraphInstantiateWithFlags, graph, 0)
            cleanup.callback(hip.hipGraphExecDestroy, replay)
            events = [_call(hip.hipEventCreate) for _ in range(repeats + 1)]
            for event in events:  # the first replay, before any event, is the warm-up
                cleanup.callback(hip.hipEventDestroy, event)
                _call(hip.hipGraphLaunch, replay, stream)
                _call(hip.hipEventRecord, event, stream)
            _call(hip.hipStreamSynchronize, stream)
            return [_call(hip.hipEventElapsedTime, *pair) / 1e3 for pair in pairwise(events)]


def count_devices() -> int:
    """At least one, or an error that says why not. hip-python is not imported unless there is a device."""
    if not rocm.supported():
        raise CkgenError("ROCm exists only for x86-64 Linux")
    if not (amd_driver.present() or os.environ.get("ROCM_PATH") or rocm.loaded(rocm.RUNTIME)):
        raise CkgenError("AMD's driver is not there")
    count = ctypes.c_int()
    status = _library().hipGetDeviceCount(ctypes.byref(count))
    if status or not count.value:
        raise _failure(f"{hip_python.runtime_path()} shows no device", status)
    return count.value


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    """hip-python returns a status and then the result, if there is one."""
    status, *results = function(*arguments)
    if status and function.__name__.startswith("hiprtc"):
        raise CkgenError(f"{function.__name__} failed: {status.name}")
    if status:
        raise _failure(f"{function.__name__} failed", status)
    return results[0] if results else None


def _failure(what: str, status: int) -> CkgenError:
    """From ROCm 7 the runtime keeps an error until it is read, and PyTorch would take it for its own."""
    _library().hipGetLastError()
    return CkgenError(f"{what}: {_library().hipGetErrorName(int(status)).decode()}")


@cache
def _compiler_libraries(rocm_path: str | None) -> tuple[Path, Path]:
    """comgr holds clang. The search takes milliseconds, so it is made once for each value of ROCM_PATH."""
    return rocm.library(rocm.HIPRTC), rocm.library(rocm.COMGR)


@cache
def _library() -> ctypes.CDLL:
    path = hip_python.runtime_path()
    try:
        library = rocm.open_library(path)
    except CkgenError as error:
        if path.is_relative_to(rocm.fetched()):
            raise CkgenError(f"the fetched ROCm is only a compiler here; install ROCm ({error})") from error
        raise
    library.hipGetErrorName.restype = ctypes.c_char_p
    return library


def _describe(index: int) -> Device:
    hip = hip_python.hip()
    try:
        properties = _call(hip.hipGetDeviceProperties, index)
    except TypeError:  # up to hip-python 7.2 the caller brings the struct
        properties = hip.hipDeviceProp_t()
        _call(hip.hipGetDeviceProperties, properties, index)
    name, architecture = (
        text.decode() if isinstance(text, bytes) else str(text)
        for text in (properties.name, properties.gcnArchName)
    )
    target = architecture.partition(":")[0]
    return Device(index, name, target, bool(properties.integrated) or chips.is_integrated(target))


@contextmanager
def _on(device: int) -> Iterator[ModuleType]:
    """Makes a device current, and lets this thread load and allocate while a graph is being captured."""
    hip = hip_python.hip()
    exchange = _library().hipThreadExchangeStreamCaptureMode  # hip-python's takes no mode
    mode = ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE))
    current = _call(hip.hipGetDevice)
    _call(hip.hipSetDevice, device)
    exchange(mode)
    try:
        yield hip
    finally:
        exchange(mode)
        hip.hipSetDevice(current)


@cache
def _timing_stream(device: int) -> SupportsInt:
    with _on(device) as hip:
        return _call(hip.hipStreamCreateWithFlags, _NON_BLOCKING)


@cache
def _module(code: bytes, device: int) -> SupportsInt:
    check_for_real_chip(code, _describe(device).target)
    with _on(device) as hip:
        return _call(hip.hipModuleLoadData, code)


@cache
def _function(code: bytes, symbol: str, device: int) -> SupportsInt:
    with _on(device) as hip:
        return _call(hip.hipModuleGetFunction, _module(code, device), symbol.encode())
