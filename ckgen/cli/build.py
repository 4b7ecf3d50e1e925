"""`ckgen build`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ckgen.backends import default_build_target, resolve
from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, progress_bar, record
from ckgen.errors import InputError
from ckgen.paths import INSTANCES
from ckgen.runtime.registry import Registry

_STATUS = {"built": "ok", "up to date": "ok", "left out": "refused", "failed": "failed"}


def build(
    file: Annotated[Path | None, Argument(metavar="FILE", help="[default: the shipped instances]")] = None,
    instances: Annotated[Path | None, Option("--instances", metavar="FILE", help="As FILE.")] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="T[,T...]", help="[default: the file's, else the GPU found, else gfx942]"),
    ] = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    out: Annotated[Path, Option(metavar="DIR", help="The build folder.")] = Path("build"),
    workloads: Annotated[
        Path | None,
        Option("--for", metavar="FILE", help="Only what these workloads select, and generic instances."),
    ] = None,
    tuning: o.TuningFlag = None,
    batch_invariant: o.BatchInvariantFlag = False,
    jobs: o.JobsFlag = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Compile instances into a folder. Only what has changed is compiled again."""
    from ckgen.builder import folder
    from ckgen.catalog.instances import read_instances
    from ckgen.catalog.workloads import read_workloads
    from ckgen.runtime.coverage import instances_for, with_second_reductions

    if file and instances:
        raise InputError("give the file of instances once, with or without --instances")
    path = file or instances or INSTANCES
    catalog = read_instances(path)
    names = [name.strip() for names in target or () for name in names.split(",")]
    targets = dict.fromkeys(resolve(n)[1].name for n in names or catalog.targets or [default_build_target()])
    note(f"using {o.Source(instances=file or instances)} for {', '.join(targets)}")
    problems = [workload.problem for workload in read_workloads(workloads)] if workloads else []
    if workloads and not problems:
        raise InputError(f"{workloads} lists no workloads")
    if tuning is None and (out / "tuning.yaml").is_file():
        tuning = out / "tuning.yaml"
    say = note if as_json else print
    outcomes: list[folder.Outcome] = []
    for name in targets:
        listed = list(catalog.instances)
        if problems:
            registry = Registry.from_yaml(path, name, tuning=tuning, batch_invariant=batch_invariant)
            listed = instances_for(registry, problems)
        chosen = o.matching(listed, op, instance)
        o.fetch_compiler(name)
        with progress_bar(f"compiling for {name}") as update:
            report = folder.build(
                with_second_reductions(chosen, listed) if op or instance or not problems else chosen,
                name,
                out,
                functors=catalog.functors,
                plugins=catalog.plugins,
                partial=op is not None,
                adding=instance is not None,
                jobs=jobs,
                progress=update,
            )
        for outcome in report.having("left out"):
            say(f"left out for {name}: {outcome.instance.name} {outcome.reason}")
        for outcome in report.having("failed"):
            note(str(outcome.reason))
        counts: Counter[str] = Counter(outcome.status for outcome in report.outcomes)
        summary = ", ".join(f"{counts[status]} {status}" for status in _STATUS if counts[status])
        say(f"{name}: {len(report.outcomes)} instances in {out}: {summary}")
        outcomes += report.outcomes
    if catalog.dropped:
        say(f"{catalog.dropped} impossible combinations of parameters were dropped")
    if as_json:
        print_json(
            record(each.instance, status=_STATUS[each.status], reason=each.reason) for each in outcomes
        )
    if any(outcome.status == "failed" for outcome in outcomes):
        raise Exit(1)
