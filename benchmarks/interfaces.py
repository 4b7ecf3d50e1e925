"""Times the same problems through each way of calling ckgen, and prints a report as JSON.

    python -m benchmarks.interfaces           # on a GPU, with CuPy and a C compiler
    python -m benchmarks.interfaces --tiny    # on the CPU; only shows that the script works

Calls follow each other with no graph, so a small problem shows the host's time and a large one the device's.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random
from statistics import mean, median
from time import perf_counter
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import ckgen.torch
from ckgen.catalog.workloads import Workload, problem_of
from ckgen.export import export
from ckgen.export.functions import CFunction
from ckgen.extend import build
from ckgen.timing.fixture import bytes_moved
from ckgen.timing.peers.forms import torch_dtype
from ckgen.timing.scores import Row

Call = Callable[[], object]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CALLS, TURNS = 40, 9
NEW_LENGTHS = 64
COMMANDS = ("--help", "explain softmax --shape 999x777 --dtype f16 --target sm_90")


class Feature(NamedTuple):
    row: Row  # a workload, without its shape
    shapes: tuple[list[int], list[int]]  # a small one and a large one
    ours: Callable[..., Any]
    theirs: Callable[..., Any]


def features() -> list[Feature]:
    inputs = {"x": "all", "z": "all", "w": "weights"}
    gate = ckgen.formula("timed_gate", inputs, {"y": "x"}, "y = x * rsqrt(mean(x * x) + 1e-6) * w * silu(z)")
    return [
        Feature(
            {"op": "layernorm", "dtype": "f32"},
            ([13, 1160], [30011, 1160]),
            lambda x, gamma, beta: ckgen.layernorm(x, gamma, beta),
            lambda x, gamma, beta: F.layer_norm(x, gamma.shape, gamma, beta),
        ),
        Feature(
            {"op": "softmax", "dtype": "f64"},
            ([11, 700], [9001, 2200]),
            lambda x: ckgen.softmax(x),
            lambda x: x.softmax(-1),
        ),
        Feature(
            {"op": "permute", "dtype": "u8", "order": [0, 3, 1, 2]},
            ([2, 24, 24, 3], [480, 360, 360, 3]),
            lambda x: ckgen.permute(x, (0, 3, 1, 2)),
            lambda x: x.permute(0, 3, 1, 2).contiguous(),
        ),
        Feature(
            {"op": "groupnorm", "dtype": "f16", "groups": 8, "layout": "nhwc", "epilogue": "silu"},
            ([2, 96, 6, 6], [90, 384, 44, 44]),
            lambda x, gamma, beta: ckgen.groupnorm(x, 8, gamma, beta, epilogue="silu"),
            lambda x, gamma, beta: F.silu(F.group_norm(x, 8, gamma, beta)),
        ),
        Feature(
            {"op": "timed_gate", "dtype": "f16"},
            ([7, 2816], [20000, 2816]),
            lambda x, z, w: gate(x, z, w),
            lambda x, z, w: F.rms_norm(x, w.shape, w, 1e-6) * F.silu(z),
        ),
    ]


def _exported(function: CFunction, plan: ckgen.Plan, inputs: list[Tensor], folder: Path) -> Call:
    driver = ["-l:libcuda.so.1"] if inputs[0].is_cuda else ["-ldl"]
    command = ["cc", "-O2", "-shared", "-fPIC", folder / "c/ckgen.c", *driver, "-o", folder / "ckgen.so"]
    subprocess.run(command, check=True)
    launch = ctypes.CDLL(str(folder / "ckgen.so"))[f"ckgen_{function.name}"]
    result = torch.empty_like(plan(*inputs))
    workspace = result.new_empty(plan.workspace_bytes, dtype=torch.uint8)
    arguments = [
        *(ctypes.c_void_p(tensor.data_ptr()) for tensor in (*inputs, result)),
        *map(getattr(ctypes, f"c_{function.real}"), function.scalars.values()),
        ctypes.c_void_p(workspace.data_ptr()),
        ctypes.c_size_t(len(workspace)),
        None,
    ]
    return lambda workspace=workspace: launch(*arguments) or result


def calls_of(feature: Feature, workload: Workload, folder: Path) -> Iterator[tuple[str, Call]]:
    """The copy comes first, and then the result that all others must give."""
    problem = workload.problem
    specs = [problem.tensors[operand.name] for operand in problem.operands if not operand.output]
    inputs = [
        torch.empty_strided(spec.shape, spec.strides, dtype=torch_dtype(spec.dtype), device=DEVICE).random_(4)
        for spec in specs
    ]
    yield "copy", torch.randn(bytes_moved(problem) // 8, device=DEVICE).neg
    yield "PyTorch eager", partial(feature.theirs, *inputs)
    torch.compiler.reset()
    yield "torch.compile", partial(torch.compile(feature.theirs, dynamic=False), *inputs)
    yield "function", partial(feature.ours, *inputs)
    if inputs[0].is_cuda:
        import cupy

        yield "on CuPy", partial(feature.ours, *map(cupy.from_dlpack, inputs))
    if inputs[0].is_floating_point():
        yield "under autograd", partial(feature.ours, *(each.detach().requires_grad_() for each in inputs))
    registry = ckgen.Registry.from_yaml()
    plan = registry.plan(problem)
    yield "plan", partial(plan, *inputs)
    build([task.instance for task in plan.tasks], [registry.target], folder / "build")
    yield "plan of a build", partial(ckgen.Registry.load(folder / "build").plan(problem), *inputs)
    yield "fuse", partial(ckgen.torch.fuse(feature.theirs), *inputs)
    yield "back end", partial(torch.compile(feature.theirs, backend="ckgen", dynamic=False), *inputs)
    (function,) = export([workload], registry, folder / "c")
    yield "exported C", _exported(function, plan, inputs, folder)


def seconds(call: Call, count: int = 1) -> float:
    """It waits for the device before and after."""
    wait = torch.get_device_module(DEVICE).synchronize
    wait()
    start = perf_counter()
    for _ in range(count):
        call()
    wait()
    return (perf_counter() - start) / count


def timed(feature: Feature, shape: list[int], tiny: bool) -> Row:
    row = feature.row | {"shape": shape}
    workload = Workload(row, problem_of(row))
    with tempfile.TemporaryDirectory() as folder:
        calls, first = {}, {}
        for name, call in calls_of(feature, workload, Path(folder)):
            calls[name], first[name] = call, round(seconds(call), 3)
        _, right, *results = (call() for call in calls.values())
        for result in results:
            result = result if isinstance(result, Tensor) else torch.from_dlpack(result)
            torch.testing.assert_close(result, right, rtol=1e-2, atol=1e-2)
        count, turns = (1, 1) if tiny else (CALLS, TURNS)
        times = [{name: seconds(call, count) for name, call in calls.items()} for _ in range(turns)]
    steady = {name: round(median(turn[name] for turn in times) * 1e6, 1) for name in calls}
    return {"label": workload.label, "first_s": first, "us": steady}


def new_lengths(count: int) -> Row:
    """The first calls of layernorm on random row lengths. Some of them compile a tile."""
    times = []
    for length in Random(0).sample(range(64, 16384), count):
        x = torch.randn(512 if DEVICE == "cuda" else 2, length, dtype=torch.bfloat16, device=DEVICE)
        times.append(seconds(partial(ckgen.layernorm, x, x[0], x[1])))
    return {"count": count, "median_s": median(times), "mean_s": mean(times), "longest_s": max(times)}


def command_seconds(arguments: str) -> float:
    run = partial(subprocess.run, [sys.executable, "-m", "ckgen", *arguments.split()], capture_output=True)
    return min(seconds(partial(run, check=True)) for _ in range(3))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="run one small problem")
    tiny = parser.parse_args(arguments).tiny
    if not tiny and DEVICE == "cpu":
        sys.exit("PyTorch finds no GPU; --tiny runs on the CPU")
    cases = [(feature, shape) for feature in features() for shape in feature.shapes]
    report = {
        "device": torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU",
        "torch": torch.__version__,
        "rows": [timed(*case, tiny) for case in cases[: 1 if tiny else None]],
        "new_lengths": new_lengths(1 if tiny else NEW_LENGTHS),
        "commands_s": {command: command_seconds(command) for command in COMMANDS},
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["CKGEN_CACHE_DIR"]:
        main()
