"""`ckgen export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, print_table, record


def export(
    workloads: Annotated[Path, Argument(metavar="WORKLOADS.yaml", help="A listed or recorded set.")],
    out: Annotated[Path, Option("--out", metavar="DIR", help="The folder to write to.")],
    build: o.BuildFlag = None,
    instances: o.InstancesFlag = None,
    target: o.TargetFlag = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    tuning: o.TuningFlag = None,
    name: Annotated[str, Option("--name", metavar="PREFIX", help="Of the files and functions.")] = "ckgen",
    open_rows: Annotated[
        bool, Option("--open-rows", help="Make the leading length an argument, in rows that do not say.")
    ] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Write workloads as a C library that needs only the driver."""
    from ckgen.catalog.workloads import read_workloads
    from ckgen.export import export

    registry, _ = o.open_registry(build, instances, target, instance=instance, tuning=tuning)
    chosen = o.matching_workloads(read_workloads(workloads), registry, None, op, instance)
    functions = export(chosen, registry, out, name, open_rows, instance or "*")
    used = [
        (f"{name}_{function.name}", instance) for function in functions for instance in function.instances
    ]
    if as_json:
        print_json(record(instance, function=function) for function, instance in used)
    else:
        print_table(("function", "instance"), ((function, instance.name) for function, instance in used))
    note(f"wrote {name}.h, {name}.c and CMakeLists.txt to {out}")
