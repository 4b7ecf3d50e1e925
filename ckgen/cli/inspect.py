"""`ckgen inspect`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ckgen.backends import default_build_target, resolve
from ckgen.builder import codegen
from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, print_table, progress_bar, record
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.selection.registry import Registry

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
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="GLOB | OP --KEY VALUE",
            help="As --instance; or a problem to count on, as in: softmax --shape 64x1024 --dtype f16",
        ),
    ] = None,
    build: o.BuildFlag = None,
    instances: o.InstancesFlag = None,
    target: Annotated[str | None, Option(metavar="T", help="[default: the GPU found, else gfx942]")] = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    workloads: Annotated[
        Path | None, Option("--for", metavar="FILE", help="Count on each of these workloads.")
    ] = None,
    sets: o.SetFlag = None,
    source: Annotated[bool, Option("--source", help="Print the generated source.")] = False,
    asm: Annotated[bool, Option("--asm", help="Print the disassembly.")] = False,
    jobs: o.JobsFlag = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Show registers, LDS, spills and occupancy, or count what a problem executes. Needs no GPU."""
    words = words or []
    is_row = any(word.startswith("--") for word in words)
    if sets and not workloads:
        raise InputError("--set chooses among the workloads of --for, which is missing")
    if not (is_row or workloads):
        patterns = [*words, *([] if instance is None else [instance])]
        if len(patterns) > 1:
            raise InputError("give the instance's name once, with or without --instance")
        target = target or (None if build else default_build_target())
        pattern = next(iter(patterns), None)
        registry, origin = o.open_registry(build, instances, target, op, pattern)
        chosen = o.matching(origin.listed(registry), op, pattern)
        _show_code(registry, chosen, build, source, asm, jobs, as_json)
        return
    from ckgen.catalog.workloads import Workload, problem_of, read_workloads
    from ckgen.cli.counts import show_counts

    if workloads and words:
        raise InputError(f'unexpected argument "{words[0]}": --for gives the problems')
    row = o.row_from(words, op) if is_row else {}
    if source or asm:
        raise InputError("--source and --asm take an instance, not a problem; `ckgen explain` names it")
    registry, _ = o.open_registry(
        build, instances, target or (None if build else "gfx942"), instance=instance
    )
    listed = read_workloads(workloads) if workloads else [Workload(row, problem_of(row))]
    show_counts(registry, o.matching_workloads(listed, registry, sets, op, instance), instance, as_json)


def _show_code(
    registry: Registry,
    chosen: list[Instance],
    build: Path | None,
    source: bool,
    asm: bool,
    jobs: int | None,
    as_json: bool,
) -> None:
    from ckgen.backends.machine_code import disassemble
    from ckgen.builder.cache import compile_ahead
    from ckgen.builder.manifest import Build
    from ckgen.checks.resources import resources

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
