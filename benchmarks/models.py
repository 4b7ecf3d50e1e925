"""Times models and fused layers with and without ckgen, and prints a report as JSON.

    python -m benchmarks.models [GROUP ...]    # on a GPU
    python -m benchmarks.models --tiny         # on the CPU; only shows that the script works

In an eager case, ckgen's form is a patched model or explicit calls. In a compiled case, it is the back end.
Each group compiles in a process of its own, from empty caches. The groups are then timed one by one.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._inductor.utils import fresh_cache

import ckgen.torch
from benchmarks.model_cases import GROUPS, PUBLISHED, Case, Step
from ckgen.timing.scores import Row

CALLS = 2  # in a turn
FEWEST_TURNS = 12
LEAST_SECONDS = 1.5  # for the turns of a row
TOLERANCE = 0.05  # relative, in the 2-norm: far more than 16-bit rounding, far less than a wrong result
RUNNERS = ("pytorch", "ckgen", "descent")
DESCENT = {"coordinate_descent_tuning": True}


class Contest(NamedTuple):
    steps: list[Step]  # in the order of RUNNERS
    row: Row  # what is known before they are timed


def captured(step: Step) -> Step:
    """`step` as the replay of a graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        results = step()

    def replay() -> tuple[torch.Tensor, ...]:
        graph.replay()
        return results

    return replay


def milliseconds(steps: list[Step], tiny: bool) -> list[float]:
    """Each step's lower quartile, which a shared host's pauses do not reach. The steps take turns."""
    wait = torch.cpu.synchronize if tiny else torch.cuda.synchronize
    calls, turns, seconds = (1, 1, 0) if tiny else (CALLS, FEWEST_TURNS, LEAST_SECONDS)
    times = [[] for _ in steps]
    end = time.perf_counter() + seconds
    while len(times[0]) < turns or time.perf_counter() < end:
        for step, found in zip(steps, times, strict=True):
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                step()
            wait()
            found.append((time.perf_counter() - start) / calls * 1e3)
    return [sorted(found)[len(found) // 4] for found in times]


def difference(steps: list[Step]) -> float:
    """Both start from one seed, since Swin drops paths at random."""
    pairs = zip(*(torch.manual_seed(0) and step() for step in steps[:2]), strict=True)
    errors = [(b.float() - a.float()).norm() / a.float().norm() for a, b in pairs]
    return torch.stack(errors).max().item()


def device_milliseconds(step: Step) -> float:
    """The time in which any kernel runs. Their own times add up to more, since launches overlap."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            step()
        torch.cuda.synchronize()
    kernels = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    busy = reached = 0.0
    for start, end in sorted((kernel.time_range.start, kernel.time_range.end) for kernel in kernels):
        busy += max(0, end - max(start, reached))
        reached = max(reached, end)
    return busy / CALLS / 1e3


def compiled(case: Case, tiny: bool, descent: bool) -> Contest:
    """Compiling counts up to the end of the first step.

    Inductor times whether to pad a matrix product, which other processes disturb. So the forms share that.
    """
    ours = {"backend": "ckgen", "options": {"ckgen_takes": "all"} if tiny else None}
    settings = [{}, ours, {"options": DESCENT}][: 2 + descent]
    contest = Contest([], {"case": case.title, "mode": "compiled"})
    earlier = sum(region.taken for region in ckgen.torch.regions())
    timings = tempfile.mkdtemp(dir=os.environ["CKGEN_CACHE_DIR"])
    for runner, form, own in zip(RUNNERS, (*case.forms, case.forms[0]), settings, strict=False):
        contest.steps.append(partial(case.step, torch.compile(form, dynamic=False, **own)))
        with fresh_cache(delete=False, dir=os.environ["CKGEN_CACHE_DIR"]):
            Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "cache").symlink_to(timings)
            start = time.perf_counter()
            contest.steps[-1]()
            contest.row[f"{runner}_compile_s"] = round(time.perf_counter() - start, 1)
        torch.cuda.empty_cache()
    contest.row["regions"] = sum(region.taken for region in ckgen.torch.regions()) - earlier
    return contest


def contests(case: Case, tiny: bool, descent: bool) -> Iterator[Contest]:
    if case.is_compiled:
        steps, row = compiled(case, tiny, descent)
    else:
        steps, row = [partial(case.step, form) for form in case.forms], {"case": case.title, "mode": "eager"}
    start = ckgen.launch_count()
    row["difference"] = float(f"{difference(steps):.2g}")
    row["launches"] = ckgen.launch_count() - start  # of ckgen's kernels
    yield Contest(steps, row)
    if case.can_be_captured and not tiny:
        graphs = [*map(captured, steps)]
        error = float(f"{difference(graphs):.2g}")
        yield Contest(graphs, {"case": case.title, "mode": "eager, as a graph", "difference": error})


def timed(contest: Contest, tiny: bool) -> Row:
    """`_ms` is by the wall clock, so outside a graph it includes the host's work."""
    row = dict(contest.row)
    for runner, step, wall in zip(RUNNERS, contest.steps, milliseconds(contest.steps, tiny), strict=False):
        row[f"{runner}_ms"] = round(wall, 4)
        if row["mode"] == "compiled" and not tiny:
            row[f"{runner}_device_ms"] = round(device_milliseconds(step), 4)
    return row


def rows_of(group: str, tiny: bool, descent: bool, all_compiled: Any, turn: Any) -> list[Row]:
    """It runs in a process of its own."""
    torch.manual_seed(0)
    torch._dynamo.config.recompile_limit = 64
    with tempfile.TemporaryDirectory() as os.environ["CKGEN_CACHE_DIR"]:
        try:
            with torch.device("cpu" if tiny else "cuda"):
                cases = list(GROUPS[group](tiny))
                if cases[0].is_compiled and not tiny:  # A first compilation also loads the compiler.
                    torch.compile(torch.sin)(torch.zeros(2))
            ready = [contest for case in cases for contest in contests(case, tiny, descent)]
            torch.cuda.empty_cache()
        except Exception:  # The other groups' rows are still worth having.
            return [{"case": group, "failed": traceback.format_exc()}]
        finally:
            all_compiled.wait()
        with turn:
            rows = [timed(contest, tiny) for contest in ready]
            torch.cuda.empty_cache()
        return rows


def rows(groups: list[str], tiny: bool, descent: list[str], jobs: int) -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    for first in range(0, len(groups), jobs):
        wave = groups[first : first + jobs]
        with context.Manager() as manager, ProcessPoolExecutor(len(wave), context) as pool:
            shared = manager.Barrier(len(wave)), manager.Lock()
            futures = [pool.submit(rows_of, group, tiny, group in descent, *shared) for group in wave]
            for future in futures:
                yield from future.result()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
    parser.add_argument("--tiny", action="store_true", help="run small models on the CPU")
    parser.add_argument(
        "--descent", nargs="+", default=[], metavar="GROUP", help="also try coordinate descent on these"
    )
    parser.add_argument("--jobs", type=int, default=11, help="how many groups compile at once")
    options = parser.parse_args(arguments)
    if unknown := {*options.groups, *options.descent} - set(GROUPS):
        parser.error(f"there is no group {min(unknown)}")
    if not options.tiny and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU; --tiny runs on the CPU")
    measured = list(rows(options.groups or PUBLISHED, options.tiny, options.descent, options.jobs))
    device = "CPU" if options.tiny else torch.cuda.get_device_name()
    print(json.dumps({"device": device, "torch": torch.__version__, "rows": measured}, indent=1))
    if not all("failed" not in row and row["difference"] <= TOLERANCE for row in measured):
        sys.exit("a group failed, or some results differ from PyTorch's")


if __name__ == "__main__":
    main()
