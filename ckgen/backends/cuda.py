"""NVIDIA GPUs: NVRTC compiles, and the driver API launches in each device's primary context."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, SupportsInt

from ckgen.backends import chips, cuda_releases
from ckgen.backends.protocol import Device, Launch, Refused, Target
from ckgen.errors import CkgenError

_OPTIONS = (
    "--std=c++17",
    "-default-device",
    "--diag-suppress=177",  # Warnings of unused constants would bury a real error.
)
_EXTRA = "run `pip install 'ckgen[nvidia]'`"
_MISSING = f"NVIDIA targets need cuda-bindings and NVRTC; {_EXTRA}"
_PORTABLE_CLUSTER = 8
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry nothing() { ret; }\n\0"
_WRONG_CONTEXT = (201, 400)  # CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_INVALID_HANDLE
_REFUSALS = (720, 801)  # CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, CUDA_ERROR_NOT_SUPPORTED


class _Attribute(ctypes.Structure):
    """CUlaunchAttribute, as it holds integers."""

    COOPERATIVE = 2  # CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    CLUSTER = 4  # CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    OVERLAP = 6  # CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    _fields_ = [("id", ctypes.c_uint64), ("value", ctypes.c_uint * 16)]


class _LaunchConfig(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = [
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint),
    ]


_put_sizes = struct.Struct("7I").pack_into  # the first three fields of a _LaunchConfig


class CudaBackend:
    dlpack_device = 2
    suffix = ".cubin"

    def target(self, name: str) -> Target | None:
        return chips.nvidia(name)

    def compiler(self) -> str:
        library = _nvrtc_library()
        return f"{library.name} ({library.stat().st_size} bytes) {' '.join(_OPTIONS)}"

    def compile(self, source: str, target: Target) -> bytes:
        _nvrtc_library()
        nvrtc = _package("bindings.nvrtc")
        options = [option.encode() for option in (f"--gpu-architecture={target.name}", *_OPTIONS)]
        program = _call(nvrtc.nvrtcCreateProgram, source.encode(), b"kernel.hip", 0, [], [])
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
            if status:
                log = bytearray(_call(nvrtc.nvrtcGetProgramLogSize, program))
                _call(nvrtc.nvrtcGetProgramLog, program, log)
                text = log.rstrip(b"\0\n").decode(errors="replace")
                raise CkgenError(f"NVRTC failed for {target.name} ({status.name}):\n{text}")
            code = bytearray(_call(nvrtc.nvrtcGetCUBINSize, program))
            _call(nvrtc.nvrtcGetCUBIN, program, code)
            return bytes(code)
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    def devices(self) -> list[Device]:
        try:
            count = count_devices()
        except CkgenError:  # `ckgen doctor` shows it
            return []
        return [_describe(index) for index in range(count)]

    def largest_cluster(self, target: Target) -> int:
        """Planning never starts CUDA, since a process that has started it cannot fork."""
        return _largest_cluster(target) if _is_started() else target.cluster_size

    def resident_units(self, target: Target) -> int:
        device = _device_for(target) if _is_started() else None
        return target.resident_units if device is None else _count_units(device)

    def load(self, launch: Launch, device: int) -> Callable[[int], None]:
        function = ctypes.c_void_p(_function(launch.code, launch.symbol, device, launch.cluster))
        config = _LaunchConfig(launch.grid, (launch.block, 1, 1), launch.shared_bytes)
        attributes = [_Attribute(_Attribute.CLUSTER, (launch.cluster, 1, 1))] * (launch.cluster > 1)
        attributes += [_Attribute(_Attribute.OVERLAP, (1,))] * may_overlap(launch.code)
        attributes += [_Attribute(_Attribute.COOPERATIVE, (1,))] * launch.resident
        config.attributes = (_Attribute * len(attributes))(*attributes)
        config.attribute_count = len(attributes)
        # ctypes' pointers keep alive what they point at. Ready-made ones cost least in a call.
        config_pointer = ctypes.byref(config)
        parameters = ctypes.byref(ctypes.pointer(ctypes.c_char.from_buffer(launch.arguments)))
        launch_kernel = _library().cuLaunchKernelEx
        last_stream = 0
        _adopt(device)

        def enqueue(stream: int) -> None:
            nonlocal last_stream
            if stream != last_stream:
                config.stream = stream
                last_stream = stream
            status = launch_kernel(config_pointer, function, parameters, None)
            if status:
                if status in _WRONG_CONTEXT:  # this thread has no current device, or another one
                    _adopt(device)
                    with _on(device):
                        status = launch_kernel(config_pointer, function, parameters, None)
                if status:
                    error = Refused if launch.resident and status in _REFUSALS else CkgenError
                    raise error(f"launching {launch.symbol} failed: {_driver().CUresult(status).name}")

        def resize(grid: tuple[int, int, int], block: int, shared_bytes: int) -> None:
            _put_sizes(config, 0, *grid, block, 1, 1, shared_bytes)

        def enqueue_if_resident(stream: int) -> None:
            """It asks first, since the driver's own refusal would end the capture of a graph."""
            if config.grid[0] > _most_resident(function.value, config.block[0], config.shared_bytes, device):
                raise Refused(f"{launch.symbol} has too many blocks to be resident")
            enqueue(stream)

        loaded = enqueue_if_resident if launch.resident else enqueue
        loaded.resize = resize  # type: ignore[attr-defined]
        return loaded

    def allocate(self, size: int, device: int) -> int:
        with _on(device) as driver:
            return int(_call(driver.cuMemAlloc, max(size, 1)))

    def free(self, pointer: int, device: int) -> None:
        with _on(device) as driver:
            _call(driver.cuMemFree, pointer)

    def copy(self, destination: int, source: int, size: int, device: int) -> None:
        with _on(device) as driver:
            _call(driver.cuCtxSynchronize)  # the copy alone would not wait for non-blocking streams
            if size:
                _call(driver.cuMemcpy, destination, source, size)
                _call(driver.cuCtxSynchronize)

    def synchronize(self, device: int) -> None:
        with _on(device) as driver:
            _call(driver.cuCtxSynchronize)

    def is_capturing(self, stream: int, device: int) -> bool:
        with _on(device) as driver:
            return bool(int(_call(driver.cuStreamIsCapturing, driver.CUstream(stream))))

    def finish(self, stream: int, device: int) -> bool:
        if self.is_capturing(stream, device):
            return False
        with _on(device) as driver:
            _call(driver.cuStreamSynchronize, driver.CUstream(stream))
        return True

    def time(self, enqueue: Callable[[int], None], device: int, repeats: int) -> list[float]:
        with _on(device) as driver, ExitStack() as cleanup:
            stream = _timing_stream(device)
            _call(driver.cuCtxSynchronize)
            relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            _call(driver.cuStreamBeginCapture, stream, relaxed)
            try:
                enqueue(int(stream))
            finally:
                status, graph = driver.cuStreamEndCapture(stream)
                if not status:
                    cleanup.callback(driver.cuGraphDestroy, graph)
            if status:
                raise CkgenError(f"the work cannot be captured in a graph: {status.name}")
            replay = _call(driver.cuGraphInstantiate, graph, 0)
            cleanup.callback(driver.cuGraphExecDestroy, replay)
            events = [_call(driver.cuEventCreate, 0) for _ in range(repeats + 1)]
            for event in events:  # the first replay, before any event, is the warm-up
                cleanup.callback(driver.cuEventDestroy, event)
                _call(driver.cuGraphLaunch, replay, stream)
                _call(driver.cuEventRecord, event, stream)
            _call(driver.cuStreamSynchronize, stream)
            return [_call(driver.cuEventElapsedTime, *pair) / 1e3 for pair in pairwise(events)]


def count_devices() -> int:
    """The number of devices. If there is none, it raises an error that says why."""
    if count := _call(_driver().cuDeviceGetCount):
        return count
    raise CkgenError("the NVIDIA driver shows no device")


def release_mismatch() -> str | None:
    """Why the driver cannot run what is installed, if it is too old."""
    parts = {"cuda-bindings": cuda_releases.bindings_release()}
    with suppress(CkgenError):  # A build runs without NVRTC.
        _nvrtc_library()
        parts["NVRTC"] = _call(_package("bindings.nvrtc").nvrtcVersion)
    return cuda_releases.mismatch(_call(_driver().cuDriverGetVersion) // 1000, parts)


@cache
def may_overlap(code: bytes) -> bool:
    """Whether its kernels wait for their predecessor themselves, and so may be launched before that ends."""
    return b"ckgen_awaits_predecessor" in code


def find_program(name: str) -> str | None:
    """One of the CUDA toolkit's programs, from NVIDIA's wheels or CUDA_HOME."""
    try:
        return _package("pathfinder").find_nvidia_binary_utility(name)
    except CkgenError:  # a build can be inspected without the `nvidia` extra
        return None


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    """cuda-bindings returns a status and then the result, if there is one."""
    status, *results = function(*arguments)
    if status:
        raise CkgenError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


def _package(name: str) -> ModuleType:
    try:
        return import_module(f"cuda.{name}")
    except ImportError as error:
        raise CkgenError(_MISSING) from error


@cache
def _nvrtc_library() -> Path:
    """The library that cuda-bindings will use, since it asks in the same way."""
    cuda_releases.prefer_matching_nvrtc()
    try:
        return Path(_package("pathfinder").load_nvidia_dynamic_lib("nvrtc").abs_path).resolve()
    except RuntimeError as error:
        raise CkgenError(_MISSING) from error


@cache
def _library() -> ctypes.CDLL:
    """The driver without its bindings, which cost microseconds a call."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise CkgenError(f"no NVIDIA driver was found ({error})") from error


@cache
def _driver() -> ModuleType:
    _library()
    try:
        driver = import_module("cuda.bindings.driver")
    except ImportError as error:
        raise CkgenError(f"a driver is there, but cuda-bindings is not; {_EXTRA} ({error})") from error
    try:
        _call(driver.cuInit, 0)
    except RuntimeError as error:
        raise CkgenError(f"the NVIDIA driver cannot be used: {error}") from error
    return driver


def _is_started() -> bool:
    """Whether the process has called cuInit, before which the driver answers no query."""
    try:
        return not _library().cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    except CkgenError:
        return False


@cache
def _device_for(target: Target) -> int | None:
    """The current device, or else the first that runs the target."""
    able = [device.index for device in CudaBackend().devices() if chips.runs_on(target.name, device.target)]
    if not able:
        return None
    driver = _driver()
    has_context = int(_call(driver.cuCtxGetCurrent))  # Sanitizers report every call that fails.
    current = int(_call(driver.cuCtxGetDevice)) if has_context else able[0]
    return current if current in able else able[0]


@cache
def _count_units(device: int) -> int:
    driver = _driver()
    units = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    return _call(driver.cuDeviceGetAttribute, units, _call(driver.cuDeviceGet, device))


@lru_cache(maxsize=1024)
def _most_resident(function: int, block: int, shared_bytes: int, device: int) -> int:
    with _on(device) as driver:
        ask = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return _call(ask, driver.CUfunction(function), block, shared_bytes) * _count_units(device)


@cache
def _largest_cluster(target: Target) -> int:
    """The most blocks that a cluster may have. Only a part of a chip needs a query of the driver."""
    device = _device_for(target)
    if device is None or _count_units(device) >= target.compute_units:
        return target.cluster_size
    try:
        return min(_ask_for_cluster(target, device), target.cluster_size)
    except CkgenError:  # The driver may lack its PTX compiler.
        return _PORTABLE_CLUSTER


def _ask_for_cluster(target: Target, device: int) -> int:
    """A power of two that holds for any kernel, since each block asked about fills a multiprocessor."""
    with _on(device) as driver:
        function = driver.CUfunction(_function(_EMPTY_KERNEL, "nothing", device, target.cluster_size))
        config = driver.CUlaunchConfig()
        config.gridDimX = target.cluster_size
        config.gridDimY = 1
        config.gridDimZ = 1
        config.blockDimX, config.blockDimY, config.blockDimZ = 1024, 1, 1
        config.sharedMemBytes = target.shared_per_block
        largest = _call(driver.cuOccupancyMaxPotentialClusterSize, function, config)
    return 1 << (max(largest, 1).bit_length() - 1)


def _describe(index: int) -> Device:
    driver = _driver()
    device = _call(driver.cuDeviceGet, index)
    name = _call(driver.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
    attribute = driver.CUdevice_attribute
    major = _call(driver.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = _call(driver.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    integrated = _call(driver.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_INTEGRATED, device)
    return Device(index, name, f"sm_{major}{minor}", bool(integrated))


@cache
def _context(device: int) -> SupportsInt:
    driver = _driver()
    return _call(driver.cuDevicePrimaryCtxRetain, _call(driver.cuDeviceGet, device))


def _adopt(device: int) -> None:
    """Makes a device current on a thread that has none, as CUDA's runtime does."""
    driver = _driver()
    if not int(_call(driver.cuCtxGetCurrent)):
        _call(driver.cuCtxSetCurrent, _context(device))


@contextmanager
def _on(device: int) -> Iterator[ModuleType]:
    """Makes a device current, and lets this thread load and allocate while a graph is being captured."""
    driver = _driver()
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    with ExitStack() as restore:
        _call(driver.cuCtxPushCurrent, _context(device))
        restore.callback(driver.cuCtxPopCurrent)
        mode = _call(driver.cuThreadExchangeStreamCaptureMode, relaxed)
        restore.callback(driver.cuThreadExchangeStreamCaptureMode, mode)
        yield driver


@cache
def _timing_stream(device: int) -> SupportsInt:
    with _on(device) as driver:
        return _call(driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))


@cache
def _module(code: bytes, device: int) -> SupportsInt:
    with _on(device) as driver:
        try:
            return _call(driver.cuModuleLoadData, code)
        except CkgenError as error:
            raise CkgenError("; ".join(filter(None, (str(error), release_mismatch())))) from None


@cache
def _function(code: bytes, symbol: str, device: int, cluster: int) -> int:
    """A kernel's handle, allowed all of a block's shared memory and a cluster of this size."""
    with _on(device) as driver:
        function = _call(driver.cuModuleGetFunction, _module(code, device), symbol.encode())
        attribute = driver.CUfunction_attribute
        limit = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        room = _call(driver.cuDeviceGetAttribute, limit, _call(driver.cuDeviceGet, device))
        room -= _call(driver.cuFuncGetAttribute, attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        allow = driver.cuFuncSetAttribute
        _call(allow, function, attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, room)
        if cluster > _PORTABLE_CLUSTER:
            _call(allow, function, attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        return int(function)
