"""The generated-instance matrix: every instance against the reference, on problems drawn from its tile.

Instances run in child processes, so one that crashes or hangs is named and stops nothing else.
"""

import json
import pickle
import signal
import tempfile
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import LifoQueue
from subprocess import PIPE
from typing import Any

from ckgen.builder.cache import compile_ahead
from ckgen.builder.workers import count_jobs
from ckgen.catalog.workload_rows import row_of
from ckgen.checks.case import device_of
from ckgen.checks.samples import samples
from ckgen.kernels.instances import Instance
from ckgen.selection.source import Source
from ckgen.simulator import Simulator
from ckgen.system.children import ONE_THREAD, start

_MOST_ON_GPU = 16  # each process has a context of its own there
_MEANINGS: dict[int, str] = {
    signal.SIGSEGV: "it reached outside a tensor",
    signal.SIGALRM: "it did not finish",
}


@dataclass(frozen=True)
class Verdict:
    instance: Instance
    problems: int  # how many it was run on
    reason: str | None = None  # the problem, what was wrong, and a command that repeats it


def verify(
    source: Source,
    instances: Sequence[Instance],
    *,
    simulate: bool = False,
    jobs: int | None = None,
    compiling: Callable[[int, int], None] | None = None,
) -> Generator[Verdict, None, None]:
    """A verdict on each of the source's `instances`, as they come. `compiling` reports progress."""
    if not instances:
        return
    target = str(instances[0].target)
    source = replace(source, target=target)
    if simulate:
        Simulator(target).prepare()
    else:
        device_of(target)
    failures = {} if source.build else compile_ahead(instances, jobs=jobs, progress=compiling)
    yield from (
        Verdict(instance, 0, f"{reason}\n{_repeat(source, simulate, instance)}")
        for instance, reason in failures.items()
    )
    on_gpu = not (simulate or target.startswith("cpu"))
    count = min(count_jobs(jobs), _MOST_ON_GPU) if on_gpu and not jobs else count_jobs(jobs)
    children = [_Child(source, simulate) for _ in range(count)]
    idle: LifoQueue[_Child] = LifoQueue()
    for child in children:
        idle.put(child)

    def judge(instance: Instance) -> Verdict:
        child = idle.get()
        try:
            return child.judge(instance)
        finally:
            idle.put(child)

    pool = ThreadPoolExecutor(count)
    try:
        for future in as_completed([pool.submit(judge, i) for i in instances if i not in failures]):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for child in children:
            if process := child.process:
                process.kill()
        pool.shutdown()
        for child in children:
            child.stop()


def _repeat(source: Source, simulate: bool, instance: Instance) -> str:
    return f"repeat: ckgen verify {source.flags()}{' --simulate' * simulate} --instance {instance.name}"


class _Child:
    """A worker process, started when it is needed and again after a crash."""

    def __init__(self, source: Source, simulate: bool) -> None:
        self.source = source
        self.simulate = simulate
        self.process: Any = None

    def judge(self, instance: Instance) -> Verdict:
        request = pickle.dumps(instance)
        if self.process is None:
            self.log = tempfile.TemporaryFile()  # noqa: SIM115
            self.process = start(
                "ckgen.checks.worker", env=ONE_THREAD, text=False, stdin=PIPE, stdout=PIPE, stderr=self.log
            )
            request = pickle.dumps((self.source, self.simulate)) + request
        with suppress(BrokenPipeError):
            self.process.stdin.write(request)
            self.process.stdin.flush()
        state: dict[str, Any] = {"problem": -1}
        while "fault" not in state:
            line = self.process.stdout.readline()
            state |= json.loads(line) if line else {"fault": self._crash(), "must_restart": True}
        if state.get("must_restart"):
            self.stop()
        if not state["fault"]:
            return Verdict(instance, state["problem"] + 1)
        lines = [state["fault"], _repeat(self.source, self.simulate, instance)]
        if state["problem"] >= 0:
            row = json.dumps(row_of(samples(instance)[state["problem"]])).replace('"', "")
            lines.insert(0, f"problem: {row}" + (state["order"] and f", fibers in {state['order']} order"))
        return Verdict(instance, state["problem"] + 1, "\n".join(lines))

    def _crash(self) -> str:
        status = self.process.wait()
        self.log.seek(0)
        last_words = self.log.read().decode(errors="replace").strip().splitlines()[-1:]
        if status >= 0:
            return ": ".join([f"its process ended with status {status}", *last_words])
        return f"{_MEANINGS.get(-status, 'it crashed')} ({signal.strsignal(-status)})"

    def stop(self) -> None:
        process = self.process
        self.process = None
        if process:
            with suppress(BrokenPipeError), process, self.log:
                process.kill()
