"""`ckgen inspect`."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ckgen.backends import default_build_target, resolve
from ckgen.builder import codegen
from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, print_table, progress_bar, record
from ckgen.errors import InputError

_COLUMNS = {
    "name": "name",
    "registers": "registers",
    "scalar_registers": "scalar",
    "lds_bytes": "LDS",
    "scratch_bytes": "scratch",
    "spills": "spills",
    "occupancy": "occupancy",
    "widest_load": "load",
    "widest_store": "store",
}


def inspect(
    name: Annotated[str | None, Argument(metavar="GLOB", help="As --instance.")] = None,
    build: o.BuildFlag = None,
    instances: o.InstancesFlag = None,
    target: Annotated[str | None, Option(metavar="T", help="[default: the GPU found, else gfx942]")] = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    source: Annotated[bool, Option("--source", help="Print the generated source.")] = False,
    asm: Annotated[bool, Option("--asm", help="Print the disassembly.")] = False,
    jobs: o.JobsFlag = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Show registers, LDS, scratch, spills, occupancy and the widest load and store. Needs no GPU."""
    from ckgen.backends.machine_code import disassemble
    from ckgen.builder.cache import compile_ahead
    from ckgen.builder.manifest import Build
    from ckgen.checks.resources import resources

    if name is not None and instance is not None:
        raise InputError("give the instance's name once, with or without --instance")
    pattern = instance if name is None else name
    target = target or (None if build else default_build_target())
    registry, _ = o.open_registry(build, instances, target, op, pattern)
    chosen = o.matching(registry.instances(), op, pattern)
    source_of = Build.open(build).source if build else codegen.source
    failures = {}
    if asm or not source:
        if registry.target.startswith("cpu"):
            raise InputError(f"{registry.target} has no GPU machine code; name a target such as gfx942")
        o.fetch_compiler(registry.target)
        with progress_bar("compiling") as update:
            failures = {} if build else compile_ahead(chosen, jobs=jobs, progress=update)
    entries: list[dict[str, Any]] = []
    for each in chosen:
        entry = record(each, status="failed" if each in failures else "ok", reason=failures.get(each))
        if source:
            entry["source"] = source_of(each)
        if each in failures:
            note(failures[each])
        elif asm:
            entry["asm"] = disassemble(registry.code(each), resolve(registry.target)[1], each.symbol)
        elif not source:
            entry |= asdict(resources(each, registry.code(each)))
        entries.append(entry)
    if as_json:
        print_json(entries)
    elif source or asm:
        for entry in entries:
            heading = [f"// {entry['name']}"] if len(entries) > 1 else []
            print(*heading, *(entry[key] for key in ("source", "asm") if key in entry), sep="\n")
    else:
        shown = (e | {"occupancy": f"{e['occupancy']:.0%}"} for e in entries if e["status"] == "ok")
        print_table(list(_COLUMNS.values()), ([entry[key] for key in _COLUMNS] for entry in shown))
    if failures:
        raise Exit(1)
