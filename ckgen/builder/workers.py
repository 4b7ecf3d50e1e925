"""The task that a worker runs: source to code, in a process of its own, since compilers crash."""

import errno
import os
import pickle
import signal
import sys
from collections import defaultdict, deque
from contextlib import closing, suppress
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryFile
from threading import Thread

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
    with closing(Compilers()) as compilers:
        return compilers.compile(backend, target, source)


class Compilers:
    """Processes that compile, one for each thread at work. Each takes half a second to start."""

    def __init__(self) -> None:
        self._idle: defaultdict[type, list[_Child]] = defaultdict(list)  # by the type of a back end
        self._all: list[_Child] = []

    def prepare(self, backend: Backend) -> None:
        """Starts a process ahead of its first compile, unless one is idle."""
        if _can_be_imported(backend) and not self._idle[type(backend)]:
            self._idle[type(backend)].append(self._started(backend))

    def compile(self, backend: Backend, target: Target, source: str) -> bytes:
        if not _can_be_imported(backend):
            return backend.compile(source, target)
        try:
            request = pickle.dumps((backend, target, source))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise CkgenError(f"the back end of {target.name} must pickle: {error}") from None
        try:
            child = self._idle[type(backend)].pop()
        except IndexError:
            child = self._started(backend)
        result = child.answer(request)
        if isinstance(result, bytes):  # A compiler that has failed is not trusted again.
            self._idle[type(backend)].append(child)
            return result
        child.stop()
        if _temporary_folder_is_full():
            raise NoDiskSpace("the compiler ran out of disk space; free some, or set TMPDIR")
        raise CkgenError(result)

    def close(self) -> None:
        for child in self._all:
            child.stop()

    def _started(self, backend: Backend) -> "_Child":
        module = type(backend).__module__
        plugins = (
            [str(Path(str(sys.modules[module].__file__)).parent)]
            if module.startswith("ckgen_plugin_")
            else []
        )
        self._all.append(child := _Child(plugins))
        return child


def _can_be_imported(backend: Backend) -> bool:
    return type(backend).__module__ != "__main__" and "<locals>" not in type(backend).__qualname__


class _Child:
    def __init__(self, plugins: list[str]) -> None:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), PIPE)
        try:
            self._process = start("ckgen.builder.child", *plugins, env=ONE_THREAD, text=False, **pipes)
        except OSError as error:
            raise CkgenError(f"cannot start a process to compile in: {error}") from None
        self._last_words: deque[bytes] = deque(maxlen=20)
        self._listener = Thread(target=self._last_words.extend, args=[self._process.stderr], daemon=True)
        self._listener.start()

    def answer(self, request: bytes) -> bytes | str:
        """Sends a request, and gives the compiled code or a text that says what went wrong."""
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (OSError, ValueError, pickle.UnpicklingError, EOFError):
            status = self._process.wait()
            self._listener.join()
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            last_words = b"".join(self._last_words).decode(errors="replace")[-2000:]
            return f"the compiler crashed ({cause})\n{last_words}".strip()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._listener.join(timeout=1)  # A compiler's own children may still hold the pipe.
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                pipe.close()
        if not self._listener.is_alive():
            self._process.stderr.close()


def _temporary_folder_is_full() -> bool:
    """Asks the disk itself, since each compiler has its own words for this, in the user's language."""
    try:
        with TemporaryFile(dir=os.environ.get("TMPDIR") or "/tmp") as file:
            file.write(os.urandom(_COMPILER_FILE_BYTES))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False
