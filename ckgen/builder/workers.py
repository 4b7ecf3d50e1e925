"""The task that a worker runs: source to code, in a process of its own, since compilers crash."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

from ckgen.backends import Backend, Target
from ckgen.errors import CkgenError, InputError

# A fresh interpreter works from any parent, which multiprocessing does not: it imports no `__main__`,
# inherits no GPU context, and may be the child of a daemon.
_CHILD = str(Path(__file__).with_name("child.py"))


def count_jobs(jobs: int | None) -> int:
    """By default, the cores that this process may use."""
    if jobs is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not isinstance(jobs, int) or jobs < 1:
        raise InputError(f"the number of jobs must be a positive integer; it is {jobs!r}")
    return jobs


def compile_isolated(backend: Backend, target: Target, source: str) -> bytes:
    """The code object. An error or a crash of the compiler is a CkgenError."""
    module = type(backend).__module__
    if module == "__main__" or "<locals>" in type(backend).__qualname__:  # no child could import it
        return backend.compile(source, target)
    setting = (sys.path, module, getattr(sys.modules.get(module), "__file__", None))
    try:
        request = pickle.dumps(setting) + pickle.dumps((backend, target, source))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise CkgenError(f"the back end of {target.name} must pickle: {error}") from None
    try:
        done = subprocess.run([sys.executable, _CHILD], input=request, capture_output=True)
    except OSError as error:
        raise CkgenError(f"cannot start a process to compile in: {error}") from None
    try:
        result = pickle.loads(done.stdout)
    except (pickle.UnpicklingError, EOFError):
        status = done.returncode
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        last_words = done.stderr.decode(errors="replace")[-2000:]
        raise CkgenError(f"the compiler crashed ({cause})\n{last_words}".strip()) from None
    if isinstance(result, str):
        raise CkgenError(result)
    return result
