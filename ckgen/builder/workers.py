"""The task that a worker runs: source to code, in a process of its own, since compilers crash."""

import errno
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryFile

from ckgen.backends import Backend, Target
from ckgen.errors import CkgenError, InputError
from ckgen.system.children import ONE_THREAD, start

_COMPILER_FILE_BYTES = 4 << 20  # more than a compiler writes for one batch


class NoDiskSpace(CkgenError):
    """No retry can mend it, so it ends a whole build."""


def count_jobs(jobs: int | None) -> int:
    """By default, the cores that this process may use."""
    if jobs is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not isinstance(jobs, int) or jobs < 1:
        raise InputError(f"the number of jobs must be a positive integer; it is {jobs!r}")
    return jobs


def compile_isolated(backend: Backend, target: Target, source: str) -> bytes:
    """The code object. An error or a crash of the compiler is a CkgenError."""
    with isolated_compiler(backend, target) as compile_once:
        return compile_once(source)


@contextmanager
def isolated_compiler(backend: Backend, target: Target) -> Iterator[Callable[[str], bytes]]:
    """Yields a function from source to code, for one call. Its process starts while the caller renders."""
    module = type(backend).__module__
    if module == "__main__" or "<locals>" in type(backend).__qualname__:  # no child could import it
        yield lambda source: backend.compile(source, target)
        return
    plugins = []
    if module.startswith("ckgen_plugin_"):
        plugins.append(str(Path(str(sys.modules[module].__file__)).parent))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), PIPE)
    try:
        child = start("ckgen.builder.child", *plugins, env=ONE_THREAD, text=False, **pipes)
    except OSError as error:
        raise CkgenError(f"cannot start a process to compile in: {error}") from None
    with child:
        try:
            yield partial(_compile_in, child, backend, target)
        finally:
            child.kill()  # it is still running only if the caller failed or was interrupted


def _compile_in(child: Popen[bytes], backend: Backend, target: Target, source: str) -> bytes:
    try:
        request = pickle.dumps((backend, target, source))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise CkgenError(f"the back end of {target.name} must pickle: {error}") from None
    reply, log = child.communicate(request)
    try:
        result = pickle.loads(reply)
    except (pickle.UnpicklingError, EOFError):
        status = child.returncode
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        last_words = log.decode(errors="replace")[-2000:]
        result = f"the compiler crashed ({cause})\n{last_words}".strip()
    if isinstance(result, bytes):
        return result
    if _temporary_folder_is_full():
        raise NoDiskSpace("the compiler ran out of disk space; free some, or set TMPDIR")
    raise CkgenError(result)


def _temporary_folder_is_full() -> bool:
    """Asks the disk itself, since each compiler has its own words for this, in the user's language."""
    try:
        with TemporaryFile(dir=os.environ.get("TMPDIR") or "/tmp") as file:
            file.write(os.urandom(_COMPILER_FILE_BYTES))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False
