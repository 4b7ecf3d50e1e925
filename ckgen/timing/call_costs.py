"""What small calls cost the host. As a program, it measures that in a fresh process."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from random import Random
from statistics import median
from subprocess import PIPE
from tempfile import TemporaryDirectory, TemporaryFile
from time import perf_counter
from typing import Any

import ckgen
from ckgen.backends import found_gpu, resolve
from ckgen.selection.registry import shipped_registry
from ckgen.system.children import start
from ckgen.tensors.aliases import Tensor
from ckgen.tensors.library import CPU
from ckgen.timing.choice_of_fixture import torch_reaches

ROWS, LENGTH = 20, 768
MOST_ROWS = {"cuda": 8192, "cpu": 24}  # of the counts that are each called once; the CPU back end is slow


def call_costs(target: str) -> dict[str, Any]:
    """`status`, and the times or else a `reason`. They are those of the shipped instances."""
    if not torch_reaches(target):
        return {"status": "refused", "reason": f"it needs PyTorch with a device for {target}"}
    device = "cpu" if resolve(target)[0].dlpack_device == CPU else "cuda"
    results = []
    with ExitStack() as stack:
        env = {"CKGEN_CACHE_DIR": stack.enter_context(TemporaryDirectory(prefix="ckgen-"))}
        log = stack.enter_context(TemporaryFile("w+"))
        children = []
        for cache in ("empty", "warm"):  # They import PyTorch side by side, and then take turns.
            children.append(start(__name__, device, cache, env=env, stdin=PIPE, stdout=PIPE, stderr=log))
            stack.enter_context(children[-1])
            stack.callback(children[-1].kill)
        for child in children:
            child.stdout.readline()
        for child in children:
            output = child.communicate("go\n")[0]
            if child.returncode:
                log.seek(0)
                return {"status": "failed", "reason": log.read()[-600:] or f"status {child.returncode}"}
            results.append(json.loads(output.splitlines()[-1]))
    cold, warm = results
    first = {"first_call_empty_cache_s": cold["first_s"], "first_call_warm_cache_s": warm.pop("first_s")}
    return {"status": "ok", "problem": f"layernorm f16 {ROWS}x{LENGTH}", **warm, **first}


def _measure(device: str, cache: str) -> dict[str, Any]:
    """With an empty cache, it times the first call alone."""
    import torch
    from torch.nn.functional import layer_norm

    from ckgen.timing.call_kinds import CHAIN, Calls, autograd_calls, forward_calls

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.float16, device=device)

    def seconds(call: Callable[[], object], count: int = 1) -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        begin = perf_counter()
        for _ in range(count):
            call()
        return (perf_counter() - begin) / count

    x = random(ROWS, LENGTH)
    y = random(ROWS, LENGTH)
    gamma = random(LENGTH)
    beta = random(LENGTH)
    seconds(lambda: layer_norm(x, (LENGTH,), gamma, beta))
    print("ready", flush=True)
    sys.stdin.readline()

    first = seconds(lambda: ckgen.layernorm(x, gamma, beta))
    if cache == "empty":
        return {"first_s": first}
    gpu = found_gpu() if device == "cuda" else None
    target = gpu[1].target if gpu else "cpu-wave64"
    problem = ckgen.problem("layernorm", x, gamma, beta)
    plan = shipped_registry(target).plan(problem)

    most_rows = MOST_ROWS[device]
    ckgen.warm(problem, most_rows, target=target)
    longest = random(most_rows, LENGTH)
    new = []
    for rows in Random(0).sample(range(1, most_rows + 1), most_rows):
        batch = longest[:rows]
        begin = perf_counter()
        ckgen.layernorm(batch, gamma, beta)
        new.append(perf_counter() - begin)

    def microseconds(calls: Calls, each: int = 1) -> dict[str, float]:
        """Batches take turns, so that drift hits all alike, and are too short to fill the launch queue."""
        count, batches = (200 // each, 25) if gpu else (1, 3)
        rounds = [{name: seconds(call, count) for name, call in calls.items()} for _ in range(batches)]
        return {name: median(times[name] for times in rounds) * 1e6 / each for name in calls}

    steady = microseconds(
        {
            "eager_us": lambda: layer_norm(x, (LENGTH,), gamma, beta),
            "function_us": lambda: ckgen.layernorm(x, gamma, beta),
            "plan_us": lambda: plan(x, gamma, beta, out=y),
        }
    )
    kinds = [microseconds(forward_calls(x)), microseconds(autograd_calls(x), CHAIN)]
    new_us = median(new) * 1e6
    changing = {
        "new_row_count_us": new_us,
        "new_over_repeated": new_us / steady["function_us"],
        "most_rows": most_rows,
    }
    return {**steady, **changing, "kinds_us": kinds, "first_s": first}


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
