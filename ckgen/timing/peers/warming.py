"""Fills the peers' compiler caches from several processes at once. As a program, it is one of them."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from tempfile import TemporaryDirectory
from typing import Any

from ckgen.builder.workers import count_jobs
from ckgen.catalog.definitions import Sections, define_sections
from ckgen.catalog.workloads import problem_of
from ckgen.paths import cache_dir
from ckgen.system.children import ONE_THREAD, start
from ckgen.timing.choice_of_fixture import fixture_for
from ckgen.timing.scores import BOTH_WAYS

Task = tuple[Mapping[str, Any], Sections, Sequence[str]]  # a workload row, its definitions and its peers
_MOST_JOBS = 16  # each holds a problem's tensors on the device
_PATIENCE = 150  # seconds in which no child takes a task; what is left is then compiled when it is timed


@contextmanager
def warming(target: str, tasks: Sequence[Task], jobs: int | None = None) -> Iterator[None]:
    """Works in the background, and waits at the end. Points this process at the same caches, for good."""
    folder = cache_dir().resolve() / "peers"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    tasks = [
        (row, used, compiling)
        for row, used, peers in tasks
        if (compiling := [p for p in peers if p != "eager"])
    ]
    count = min(count_jobs(jobs), _MOST_JOBS, len(tasks))
    if count < 2:
        yield
        return
    children = []
    with TemporaryDirectory(prefix="ckgen-") as queue:
        for index, task in enumerate(tasks):
            Path(queue, f"{index}.json").write_text(json.dumps(task))
        try:
            for _ in range(count):
                children.append(
                    start(__name__, target, queue, env=ONE_THREAD, stdout=DEVNULL, stderr=DEVNULL)
                )
            yield
            _wait(children, queue)
        finally:
            for child in children:
                child.kill()
                child.wait()
            # The children shared the device, so Inductor must choose its launch shapes again, undisturbed.
            for choice in folder.rglob("*.best_config"):
                choice.unlink(missing_ok=True)


def _wait(children: Sequence[Popen[str]], queue: str) -> None:
    """Waits for as long as the children make headway, however many tasks there are."""
    for child in children:
        while child.poll() is None:
            waiting = len(os.listdir(queue))
            try:
                child.wait(_PATIENCE)
            except TimeoutExpired:
                if len(os.listdir(queue)) == waiting:
                    return


def _taken(queue: Path) -> Iterator[Task]:
    """Each task is a file, and belongs to the child that removes it. No child idles while one is left."""
    for path in queue.iterdir():
        try:
            task = json.loads(path.read_text())
            path.unlink()
        except FileNotFoundError:
            continue
        yield task


def _work(target: str, queue: Path) -> None:
    from ckgen.timing.peers.runs import run_once

    for row, sections, peers in _taken(queue):
        for peer in peers:
            with suppress(Exception):  # the parent will meet the same failure, and record it
                define_sections(sections)
                fixture: Any = fixture_for(problem_of(row), target, 1, row.get("set") == BOTH_WAYS)
                run_once(peer, fixture)


if __name__ == "__main__":
    _work(sys.argv[1], Path(sys.argv[2]))
