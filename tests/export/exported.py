"""Compiles an export into a shared library, and calls it."""

import ctypes
import subprocess

from ckgen.catalog.workload_rows import typed_row
from ckgen.catalog.workloads import Workload, problem_of
from ckgen.export import export

OK, UNSUPPORTED_SIZE, NULL_POINTER, MISALIGNED, WORKSPACE_TOO_SMALL, DRIVER_ERROR, OVERLAP = range(7)
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


def workload(row):
    return Workload(typed_row(row), problem_of(row))


class Exported:
    def __init__(self, rows, registry, folder, *sources):
        self.workloads = list(map(workload, rows))
        self.functions = export(self.workloads, registry, folder, "k", open_rows=True)
        assert len(self.functions) == len(self.workloads)
        options = ["-std=c99", *STRICT, "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic"]
        subprocess.run(["cc", *options, folder / "k.c", *sources, "-ldl", "-o", folder / "k.so"], check=True)
        self.library = ctypes.CDLL(str(folder / "k.so"))
        self.library.k_last_error.restype = self.library.k_status_name.restype = ctypes.c_char_p

    @property
    def error(self):
        return self.library.k_last_error().decode()

    def workspace_size(self, function, rows):
        """None if the count is refused."""
        size = ctypes.c_size_t()
        status = self.library[f"k_{function.name}_workspace_size"](*_rows(function, rows), ctypes.byref(size))
        assert status in (OK, UNSUPPORTED_SIZE)
        return None if status else size.value

    def call(self, function, rows, pointers, scalars, workspace, workspace_bytes, stream=0):
        real = getattr(ctypes, f"c_{function.real}")
        return self.library[f"k_{function.name}"](
            *_rows(function, rows),
            *map(ctypes.c_void_p, pointers),
            *map(real, scalars),
            ctypes.c_void_p(workspace),
            ctypes.c_size_t(workspace_bytes),
            ctypes.c_void_p(stream),
        )


def _rows(function, rows):
    return [ctypes.c_int64(rows)] if function.most_rows else []
