"""Times models and fused layers with and without ckgen, and prints a Markdown table.

    python -m benchmarks.models [GROUP ...]    # on a GPU
    python -m benchmarks.models --tiny         # on the CPU; only shows that the script works

Times are the wall clock's, so all but a graph's include the host's work.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial

import torch

import ckgen
from benchmarks.model_cases import GROUPS, Case, Step

ROUNDS, CALLS = 5, 8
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
    rounds, calls, wait = (1, 1, torch.cpu.synchronize) if tiny else (ROUNDS, CALLS, torch.cuda.synchronize)
    times = [[] for _ in steps]
    for _ in range(rounds):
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
        yield "graph", [captured(step) for step in eager]
    torch.compiler.reset()
    yield "compiled", [partial(case.step, torch.compile(form)) for form in case.forms]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--tiny", action="store_true", help="run small models on the CPU")
    options = parser.parse_args(arguments)
    tiny = options.tiny
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)}")
    if not tiny and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU; --tiny runs on the CPU")
    print(f"{'CPU' if tiny else torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| case | mode | PyTorch, ms | ckgen, ms | speed-up | ckgen launches | relative difference |")
    print("|---|---|---:|---:|---:|---:|---:|")
    agree = True
    for group in options.groups or GROUPS:
        torch.manual_seed(0)
        with torch.device("cpu" if tiny else "cuda"):
            cases = list(GROUPS[group](tiny))
        for case in cases:
            for mode, steps in modes(case, tiny):
                start = ckgen.launch_count()
                error = difference(steps)
                launches = "-" if mode == "graph" else ckgen.launch_count() - start
                before, after = milliseconds(steps, tiny)
                times = f"{before:.3f} | {after:.3f} | {before / after:.2f}"
                print(f"| {case.title} | {mode} | {times} | {launches} | {error:.1e} |", flush=True)
                agree &= error <= TOLERANCE
    if not agree:
        sys.exit("some results differ from PyTorch's")


if __name__ == "__main__":
    main()
