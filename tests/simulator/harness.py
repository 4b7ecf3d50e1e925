"""Compiles a few lines over a prelude, and launches them on the simulator or on the CPU back end."""

import struct
from functools import cache

from ckgen import simulator
from ckgen.backends import comgr, resolve
from ckgen.backends.protocol import Launch
from ckgen.builder import codegen
from ckgen.simulator import Extent, Simulator

TARGETS = [
    target for target in simulator.TARGETS if target in comgr.targets()
]  # gfx950 needs a current ROCm.
KERNEL = """
DEVICE void %(name)s_body(const Arguments& a) {
    const u32 thread = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    %(body)s
}
KERNEL(%(name)s, %(name)s_body, 1024, 1)
"""


@cache
def compiled(target, head="", **bodies):
    """A kernel for each body, which finds its arrays in `a.x` and `a.y` and its number in `thread`."""
    backend, properties = resolve(target)
    kernels = (KERNEL % {"name": name, "body": body} for name, body in bodies.items())
    parts = codegen.prelude(properties, ()), "struct Arguments { const u32* x; u32* y; };", head, *kernels
    return backend.compile("\n".join(parts), properties)


def launch(backend, code, name, x, y, grid=(1, 1, 1), block=64, shared_bytes=0):
    arguments = bytearray(struct.pack("2Q", x.ctypes.data, y.ctypes.data))
    enqueue = backend.load(Launch(code, name, grid, block, shared_bytes, arguments), 0)
    if not isinstance(backend, Simulator):
        enqueue(0)
        return y
    with backend.mapped([extent("x", x, writable=False), extent("y", y, writable=True)]):
        enqueue(0)
    return y


def extent(name, array, writable):
    return Extent(name, range(array.ctypes.data, array.ctypes.data + array.nbytes), writable)
