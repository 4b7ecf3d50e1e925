"""Times models and fused layers with and without ckgen, and prints a report as JSON.

    python -m benchmarks.models [GROUP ...]    # on a GPU
    python -m benchmarks.models --tiny         # on the CPU; only shows that the script works

Times are the wall clock's, so all but a graph's include the host's work.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial

import torch

import ckgen
from benchmarks.model_cases import GROUPS, Case, Step
from ckgen.timing.scores import Row

CALLS = 4  # in a turn
FEWEST_TURNS = 5
LEAST_SECONDS = 1.0  # for the turns of a row
TOLERANCE = 0.05  # relative, in the 2-norm: far more than 16-bit rounding, far less than a wrong result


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
    """Each step's median time. They take turns, so that a change in the clock's speed affects both."""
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
    return [statistics.median(found) for found in times]


def difference(steps: list[Step]) -> float:
    pairs = zip(*(step() for step in steps), strict=True)
    errors = [(b.float() - a.float()).norm() / a.float().norm() for a, b in pairs]
    return torch.stack(errors).max().item()


def modes(case: Case, tiny: bool) -> Iterator[tuple[str, list[Step]]]:
    eager: list[Step] = [partial(case.step, form) for form in case.forms]
    yield "eager", eager
    if tiny:
        return
    if case.can_be_captured:
        yield "eager, as a graph", [captured(step) for step in eager]
    torch.compiler.reset()
    compiled: list[Step] = [partial(case.step, torch.compile(form)) for form in case.forms]
    yield "compiled", compiled
    if case.can_be_captured:
        yield "compiled, as a graph", [captured(step) for step in compiled]


def row_of(case: Case, mode: str, steps: list[Step], tiny: bool) -> Row:
    start = ckgen.launch_count()
    error = difference(steps)
    launches = ckgen.launch_count() - start
    before, after = milliseconds(steps, tiny)
    return {
        "case": case.title,
        "mode": mode,
        "pytorch_ms": round(before, 4),
        "ckgen_ms": round(after, 4),
        "launches": launches,  # of ckgen's kernels, by Python; a graph's replay has none
        "difference": float(f"{error:.2g}"),
    }


def rows(groups: list[str], tiny: bool) -> Iterator[Row]:
    for group in groups:
        torch.manual_seed(0)
        with torch.device("cpu" if tiny else "cuda"):
            cases = list(GROUPS[group](tiny))
        for case in cases:
            for mode, steps in modes(case, tiny):
                yield row_of(case, mode, steps, tiny)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--tiny", action="store_true", help="run small models on the CPU")
    options = parser.parse_args(arguments)
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)}")
    if not options.tiny and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU; --tiny runs on the CPU")
    measured = list(rows(options.groups or list(GROUPS), options.tiny))
    device = "CPU" if options.tiny else torch.cuda.get_device_name()
    print(json.dumps({"device": device, "torch": torch.__version__, "rows": measured}, indent=1))
    if not all(row["difference"] <= TOLERANCE for row in measured):
        sys.exit("some results differ from PyTorch's")


if __name__ == "__main__":
    main()
