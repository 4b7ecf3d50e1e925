"""AMD GPUs, through hip-python 6.3 to 10: hiprtc compiles, and HIP's module API launches."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

from ckgen.backends import chips, comgr, rocm
from ckgen.backends.protocol import Device, Launch, Target
from ckgen.errors import CkgenError

_OPTIONS = (
    "-std=c++17",
    "-O2",  # -O3 takes longer and gives nearly the same code
    "-fno-slp-vectorize",  # it saves no instructions here, and costs time and registers
    "--hiprtc-no-builtin-header",  # the prelude needs none, and parsing it is most of a small compile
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
        libraries = (rocm.library(name).resolve() for name in ("hiprtc", "amd_comgr"))  # comgr holds clang
        return " ".join([*(f"{path.name} ({path.stat().st_size} bytes)" for path in libraries), *_OPTIONS])

    def compile(self, source: str, target: Target) -> bytes:
        hiprtc = _hiprtc()
        if target.name not in comgr.targets():  # hiprtc would crash
            raise CkgenError(
                f"the hiprtc in {rocm.library('hiprtc').parent} does not know {target.name}; "
                "if that is a real chip, set ROCM_PATH to a newer ROCm"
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
        if not (os.path.exists("/dev/kfd") or os.environ.get("ROCM_PATH") or rocm.loaded_runtime()):
            return []
        count = ctypes.c_int()
        try:  # counted without hip-python, which is not imported unless there is a device
            if _library().hipGetDeviceCount(ctypes.byref(count)):
                return []
        except CkgenError:
            return []
        return [_describe(index) for index in range(count.value)]

    def load(self, launch: Launch, device: int) -> Callable[[int], None]:
        if launch.cluster > 1:
            raise CkgenError(f"{launch.symbol} needs a cluster of {launch.cluster} blocks; HIP has none")
        hip = _hip()
        function = _function(launch.code, launch.symbol, device)
        shape = (*launch.grid, launch.block, 1, 1, launch.shared_bytes)
        buffer = ctypes.pointer(ctypes.c_char.from_buffer(launch.arguments))
        size = ctypes.pointer(ctypes.c_size_t(len(launch.arguments)))
        extra = _Extra(_BUFFER_POINTER, buffer, _BUFFER_SIZE, size, _END)

        def enqueue(stream: int) -> None:
            if hip.hipGetDevice()[1] == device:  # HIP does not reliably refuse a launch on the wrong one
                (status,) = hip.hipModuleLaunchKernel(function, *shape, stream, None, ctypes.addressof(extra))
                if status:
                    raise CkgenError(f"launching {launch.symbol} failed: {status.name}")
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

    def finish(self, stream: int, device: int) -> bool:
        capturing = ctypes.c_int()
        with _on(device) as hip:
            if status := _library().hipStreamIsCapturing(ctypes.c_void_p(stream), ctypes.byref(capturing)):
                raise CkgenError(f"hipStreamIsCapturing failed with error {status}")
            if not capturing.value:
                _call(hip.hipStreamSynchronize, stream)
        return not capturing.value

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
                raise CkgenError(f"the work cannot be captured in a graph: {status.name}")
            replay = _call(hip.hipGraphInstantiateWithFlags, graph, 0)
            cleanup.callback(hip.hipGraphExecDestroy, replay)
            events = [_call(hip.hipEventCreate) for _ in range(repeats + 1)]
            for event in events:  # the first replay, before any event, is the warm-up
                cleanup.callback(hip.hipEventDestroy, event)
                _call(hip.hipGraphLaunch, replay, stream)
                _call(hip.hipEventRecord, event, stream)
            _call(hip.hipStreamSynchronize, stream)
            return [_call(hip.hipEventElapsedTime, *pair) / 1e3 for pair in pairwise(events)]


def _call(function: Any, *arguments: object) -> Any:
    """hip-python returns a status and then the result, if there is one."""
    status, *results = function(*arguments)
    if status:
        raise CkgenError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


def _bind(name: str, library: Path, first_call: str) -> Any:
    """One of hip-python's modules, made to open this library. It opens one at its first call."""
    try:
        package = import_module("hip")
        module = getattr(package, name)
    except (ImportError, AttributeError) as error:
        raise CkgenError("AMD targets need hip-python; run `pip install 'hip-python>=6.3'`") from error
    if hasattr(loader := getattr(package, f"c{name}", None), "DLL"):
        loader.DLL = os.fsencode(library)  # type: ignore[union-attr]
    before = os.environ.get("ROCM_PATH")
    os.environ["ROCM_PATH"] = str(library.parents[1])  # later releases look here instead
    try:
        getattr(module, first_call)()
    except RuntimeError as error:
        raise CkgenError(f"hip-python cannot load {library}: {error}") from error
    finally:
        if before is None:
            del os.environ["ROCM_PATH"]
        else:
            os.environ["ROCM_PATH"] = before
    return module


@cache
def _hiprtc() -> Any:
    return _bind("hiprtc", rocm.library("hiprtc"), "hiprtcVersion")


@cache
def _runtime() -> Path:
    """A second runtime would know nothing of the first one's memory and streams."""
    return rocm.loaded_runtime() or rocm.library("amdhip64")


@cache
def _hip() -> Any:
    return _bind("hip", _runtime(), "hipGetDeviceCount")


@cache
def _library() -> ctypes.CDLL:
    return rocm.open_library(_runtime())


def _describe(index: int) -> Device:
    hip = _hip()
    try:
        properties = _call(hip.hipGetDeviceProperties, index)
    except TypeError:  # up to hip-python 7.2 the caller brings the struct
        properties = hip.hipDeviceProp_t()
        _call(hip.hipGetDeviceProperties, properties, index)
    name, architecture = (
        text.decode() if isinstance(text, bytes) else str(text)
        for text in (properties.name, properties.gcnArchName)
    )
    return Device(index, name, architecture.partition(":")[0])


@contextmanager
def _on(device: int) -> Iterator[Any]:
    """Makes a device current, and lets this thread load and allocate while a graph is being captured."""
    hip = _hip()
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
def _timing_stream(device: int) -> Any:
    with _on(device) as hip:
        return _call(hip.hipStreamCreateWithFlags, _NON_BLOCKING)


@cache
def _module(code: bytes, device: int) -> Any:
    with _on(device) as hip:
        return _call(hip.hipModuleLoadData, code)


@cache
def _function(code: bytes, symbol: str, device: int) -> Any:
    with _on(device) as hip:
        return _call(hip.hipModuleGetFunction, _module(code, device), symbol.encode())
