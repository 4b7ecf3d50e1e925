"""The process that runs the matrix's instances. A kernel may crash it, so it announces each step."""

import json
import os
import pickle
import resource
import signal
from collections.abc import Callable

from ckgen.backends import register_backend
from ckgen.checks.case import Case
from ckgen.checks.mistakes import first_mistake, probe_among
from ckgen.checks.samples import samples
from ckgen.errors import CkgenError
from ckgen.kernels.instances import Instance
from ckgen.selection.registry import Registry
from ckgen.simulator import Simulator

PATIENCE = 120  # seconds for one problem; then the kernel is taken to hang
_ORDER = "CKGEN_FIBER_ORDER"


def _run(registry: Registry, instance: Instance, say: Callable[..., None]) -> str | None:
    """The instance's first fault."""
    orders = ("forward", "reverse") if registry.target.startswith("cpu") else ("",)
    problems = samples(instance)
    probe = probe_among(problems)
    for index, problem in enumerate(problems):
        case = Case(problem)
        plan = registry.plan(problem, instance.name)
        for turn, order in enumerate(orders):
            signal.alarm(PATIENCE)
            os.environ[_ORDER] = order
            say(problem=index, order=order)
            if fault := case.run(plan, at_end=(index + turn) % 2 == 0):
                return fault
        if problem is probe and (fault := first_mistake(plan)):
            return fault
    return None if problems else "it was never run: it supports none of the problems drawn for it"


def main() -> None:
    """Unpickles a Source and whether to simulate, and then instances; answers in lines of JSON."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.pop("CKGEN_RECORD", None)  # the matrix's problems are no program's workloads
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a kernel or a plug-in may print

    def say(**message: object) -> None:
        print(json.dumps(message), file=answers, flush=True)

    requests = os.fdopen(0, "rb")
    source, simulate = pickle.load(requests)
    if simulate:
        register_backend(Simulator(source.target))
    registry = source.open()
    on_gpu = not (simulate or registry.target.startswith("cpu"))
    while requests.peek(1):
        try:
            say(fault=_run(registry, pickle.load(requests), say))
        except CkgenError as error:
            say(fault=str(error), must_restart=on_gpu)  # a GPU's fault outlasts the kernel
        signal.alarm(0)


if __name__ == "__main__":
    main()
