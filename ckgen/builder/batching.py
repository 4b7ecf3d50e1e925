"""Compiles instances several to a file, which shares the cost of starting a compiler and of the prelude."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ckgen.backends import resolve
from ckgen.builder import codegen
from ckgen.builder.workers import Compilers, NoDiskSpace, compile_isolated, count_jobs
from ckgen.errors import CkgenError
from ckgen.kernels.instances import Instance

BATCH = 8
_OUTSIDE_WINDOW = 256  # batches handed at once to a caller's executor, whose size is unknown

Batch = tuple[Instance, ...]
Setting = tuple[str, tuple[Path, ...]]  # the target and the templates, which a batch's instances share


@dataclass(frozen=True)
class Compiled:
    """The code object of some instances, or why there is none."""

    instances: Batch
    code: bytes = b""
    error: str | None = None
    prelude_failed: bool = False  # the prelude alone fails, so the instances are not to blame


def compile_batches(
    instances: Iterable[Instance], jobs: int | None, executor: Executor | None, size: int = BATCH
) -> Generator[Compiled, None, None]:
    """Results as they come. Batches follow from the instances' order; a failed one is retried singly."""
    waiting = deque(_batches(instances, size))
    window = _OUTSIDE_WINDOW if executor else 2 * count_jobs(jobs)
    pool = executor or ThreadPoolExecutor(count_jobs(jobs))
    compilers = Compilers()
    submit = partial(_submit, pool, compile_isolated if executor else compilers.compile)
    running: dict[Future[bytes], tuple[Setting, Batch]] = {}
    prelude_errors: dict[Setting, str | None] = {}
    try:
        while waiting or running:
            while waiting and len(running) < window:
                setting, batch = waiting.popleft()
                if error := prelude_errors.get(setting):
                    yield Compiled(batch, error=error, prelude_failed=True)
                else:
                    running[submit(setting, batch)] = setting, batch
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                setting, batch = running.pop(future)
                if (error := _error(future)) is None:
                    yield Compiled(batch, future.result())
                    continue
                if setting not in prelude_errors:
                    prelude_errors[setting] = _error(submit(setting, ()))
                if len(batch) > 1 or prelude_errors[setting]:
                    waiting.extend((setting, (instance,)) for instance in batch)
                else:
                    yield Compiled(batch, error=error)
    finally:
        for future in running:
            future.cancel()
        if not executor:
            pool.shutdown(wait=False)
        compilers.close()


def failure(instance: Instance, error: object) -> str:
    return f"{instance.name} did not compile for {instance.target}: {error}"


def _batches(instances: Iterable[Instance], size: int) -> Iterator[tuple[Setting, Batch]]:
    groups: dict[Setting, list[Instance]] = {}
    for instance in instances:
        groups.setdefault((str(instance.target), instance.templates), []).append(instance)
    for setting, group in groups.items():
        for start in range(0, len(group), size):
            yield setting, tuple(group[start : start + size])


def _submit(
    pool: Executor, compile_one: Callable[..., bytes], setting: Setting, batch: Batch
) -> Future[bytes]:
    backend, target = resolve(setting[0])
    try:
        source = "\n".join([codegen.prelude(target, setting[1]), *map(codegen.body, batch)])
    except CkgenError as error:
        failed: Future[bytes] = Future()
        failed.set_exception(error)
        return failed
    try:
        return pool.submit(compile_one, backend, target, source)
    except RuntimeError as error:
        raise CkgenError(f"the executor failed: {error!r}") from error


def _error(future: Future[bytes]) -> str | None:
    """The compiler's complaint. What a retry cannot mend ends the whole build."""
    try:
        future.result()
    except NoDiskSpace:
        raise
    except CkgenError as error:
        return str(error)
    except Exception as error:
        raise CkgenError(f"the executor failed: {error!r}") from error
    return None
