"""Fills the peers' compiler caches from several processes at once. As a program, it is one of them."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, TimeoutExpired
from time import monotonic
from typing import Any

from ckgen.builder.workers import count_jobs
from ckgen.catalog.workloads import problem_of
from ckgen.paths import cache_dir
from ckgen.system.children import start

Task = tuple[Mapping[str, Any], Sequence[str]]  # a workload row, and its peers
_MOST_JOBS = 16  # each holds a problem's tensors on the device
_PATIENCE = 150  # seconds; what is not compiled by then is compiled when it is timed


@contextmanager
def warming(target: str, tasks: Sequence[Task], jobs: int | None = None) -> Iterator[None]:
    """Works in the background, and waits at the end. Points this process at the same caches, for good."""
    folder = cache_dir().resolve() / "peers"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    tasks = [(row, compiling) for row, peers in tasks if (compiling := [p for p in peers if p != "eager"])]
    tasks.sort(
        key=lambda task: "compile" not in task[1]
    )  # so that each child gets its share of the slow ones
    count, children = min(count_jobs(jobs), _MOST_JOBS, len(tasks)), []
    try:
        for index in range(count if count > 1 else 0):
            share = json.dumps(tasks[index::count])
            children.append(start(__name__, target, share, stdout=DEVNULL, stderr=DEVNULL))
        deadline = monotonic() + _PATIENCE
        yield
        for child in children:
            with suppress(TimeoutExpired):
                child.wait(max(deadline - monotonic(), 0))
    finally:
        for child in children:
            child.kill()
            child.wait()
        # The children shared the device, so Inductor must choose its launch shapes again, undisturbed.
        for choice in folder.rglob("*.best_config") if children else ():
            choice.unlink(missing_ok=True)


def _work(target: str, tasks: Sequence[Task]) -> None:
    from ckgen.timing.peers.runs import run_once
    from ckgen.timing.torch_fixture import TorchFixture

    for row, peers in tasks:
        for peer in peers:
            with suppress(Exception):  # the parent will meet the same failure, and record it
                run_once(peer, TorchFixture(problem_of(row), target, most_sets=1))


if __name__ == "__main__":
    _work(sys.argv[1], json.loads(sys.argv[2]))
