"""`ckgen verify`."""

from contextlib import closing
from textwrap import indent
from typing import Annotated

from typer import Exit, Option

from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, progress_bar, record
from ckgen.operators.table import split_name


def verify(
    build: o.BuildFlag = None,
    instances: o.InstancesFlag = None,
    target: o.TargetFlag = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    simulate: Annotated[
        bool, Option("--simulate", help="Run AMD's machine code in a simulator, with no GPU.")
    ] = False,
    jobs: o.JobsFlag = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Run every instance against the reference, on problems drawn from its tile."""
    from ckgen.checks import matrix
    from ckgen.simulator import Simulator

    if simulate and not (target or build):
        target = "gfx942"
    registry, source = o.open_registry(build, instances, target, op, instance)
    if simulate:
        Simulator(registry.target)  # It refuses a target that it does not know, before anything is fetched.
        o.fetch_compiler(registry.target)
    chosen = o.matching(source.listed(registry), op, instance)
    verdicts = {}
    for each in chosen:
        split_name(each.op)  # a build may hold a user's operator that is not loaded
    say = note if as_json else print
    with (
        progress_bar("compiling") as update,
        closing(matrix.verify(source, chosen, simulate=simulate, jobs=jobs, compiling=update)) as results,
    ):
        for verdict in results:
            verdicts[verdict.instance] = verdict
            update(len(verdicts), len(chosen), "checking")
            if verdict.reason:
                say(f"FAILED {verdict.instance.name}\n{indent(verdict.reason, '  ')}")
    if as_json:
        print_json(
            record(v.instance, status="failed" if v.reason else "ok", reason=v.reason, problems=v.problems)
            for v in (verdicts[instance] for instance in chosen)
        )
    failed = sum(bool(v.reason) for v in verdicts.values())
    problems = sum(v.problems for v in verdicts.values())
    device = f"a simulated {registry.target}" if simulate else registry.target
    say(f"{len(chosen) - failed} of {len(chosen)} passed on {device} ({problems} problems)")
    if failed:
        raise Exit(1)
