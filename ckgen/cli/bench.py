"""`ckgen bench`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, print_table, progress_bar, record
from ckgen.cli.timing import file_flag, no_instance
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.paths import WORKLOADS
from ckgen.system.files import write_named
from ckgen.timing.scores import Report, Row

if TYPE_CHECKING:
    from ckgen.catalog.workloads import Workload


def bench(
    file: Annotated[
        Path | None, Argument(metavar="[WORKLOADS.yaml]", help="[default: the shipped list]")
    ] = None,
    out: Annotated[Path | None, file_flag("--out", "Write the report as JSON, after every row.")] = None,
    plot: Annotated[Path | None, file_flag("--plot", "Draw the scores, as .png, .svg or .pdf.")] = None,
    markdown: Annotated[Path | None, file_flag("--markdown", "Write the tables as Markdown.")] = None,
    saved: Annotated[
        Path | None, file_flag("--from", "Time nothing; show a report that --out wrote.")
    ] = None,
    peers: Annotated[
        str | None,
        Option("--peers", metavar="eager,compile,liger,quack|none", help="[default: all installed]"),
    ] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Time layernorm and softmax over many row lengths.")
    ] = False,
    survey: Annotated[
        int | None, Option("--survey", min=1, metavar="N", help="Time N random problems of every kind.")
    ] = None,
    seed: Annotated[
        int | None, Option("--seed", min=0, metavar="S", help="Which problems --survey draws. [default: 1]")
    ] = None,
    formulas: Annotated[
        bool, Option("--formulas", help="Make --survey draw formulas, and time them forward and both ways.")
    ] = False,
    worst: Annotated[Path | None, file_flag("--worst", "Write the worst rows as a workload list.")] = None,
    calls: Annotated[
        bool | None,
        Option("--calls/--no-calls", help="The cost of a call. Alone, --calls times nothing else."),
    ] = None,
    best: Annotated[
        bool, Option("--best", help="Time every supported instance; report the fastest.")
    ] = False,
    sets: o.SetFlag = None,
    build: o.BuildFlag = None,
    instances: o.InstancesFlag = None,
    target: o.TargetFlag = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    tuning: o.TuningFlag = None,
    jobs: o.JobsFlag = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Time ckgen, a copy of the same bytes, and the peers."""
    from ckgen.timing import bench as benches
    from ckgen.timing import plots
    from ckgen.timing import report as reports
    from ckgen.timing.call_costs import call_costs

    if sum(map(bool, (file, sweep, survey, saved))) > 1:
        raise InputError("give only one of a workload list, --sweep, --survey and --from")
    if (seed is not None or formulas) and not survey:
        raise InputError(
            f"{'--formulas' if formulas else '--seed'} chooses the problems of a survey; give --survey N too"
        )
    if plot:
        plots.check_plot(plot)
    if saved:
        report = reports.load(saved)
    else:
        registry, _ = o.open_registry(build, instances, target, instance=instance, tuning=tuning)
        drawn = {"count": survey, "seed": 1 if seed is None else seed} if survey else None
        workloads = []
        if not calls or any((file, sweep, survey, sets, op)):
            workloads = o.matching_workloads(
                _listed(file, sweep, drawn, formulas), registry, sets, op, instance
            )
        rivals = benches.choose_peers(_peer_names(peers), registry.target) if workloads else []
        report = benches.new_report(registry, rivals, best, drawn)
        with progress_bar("compiling") as update:
            results = benches.bench(
                registry, workloads, rivals, best=best, pattern=instance, jobs=jobs, compiling=update
            )
            for done, (chosen, row) in enumerate(results, 1):
                _add_row(report, chosen, row, out)
                update(done, len(workloads), "timing")
        if calls or (calls is None and not sweep and not survey):
            report["calls"] = call_costs(registry.target)
    if out:
        reports.save(report, out)
    _show(report, as_json)
    _write_views(report, markdown, worst, plot)
    if not saved and _has_failure([*report["rows"], report.get("calls", {})]):
        raise Exit(1)


def _listed(
    file: Path | None, sweep: bool, survey: dict[str, int] | None, formulas: bool
) -> list["Workload"]:
    from ckgen.catalog.workloads import Workload, problem_of, read_workloads
    from ckgen.timing.bench import sweep_workloads
    from ckgen.timing.formula_survey import formula_rows
    from ckgen.timing.survey import MOST_BYTES, survey_rows

    if survey:
        rows = (formula_rows if formulas else survey_rows)(survey["count"], survey["seed"], MOST_BYTES)
        return [Workload(row, problem_of(row)) for row in rows]
    return sweep_workloads() if sweep else read_workloads(file or WORKLOADS)


def _peer_names(flag: str | None) -> list[str] | None:
    if flag is None:
        return None
    return [] if flag == "none" else flag.split(",")


def _add_row(report: Report, chosen: Instance | None, row: Row, out: Path | None) -> None:
    """Saves the report at once, so that a run that is cut short loses nothing."""
    from ckgen.timing.report import save

    identity = record(chosen) if chosen else no_instance(report["target"], row["op"])
    report["rows"].append(identity | row)
    if out:
        save(report, out)
    failed = row.get("failed_instances") or ({"ckgen": row["reason"]} if row["status"] == "failed" else {})
    peers = {name: peer["reason"] for name, peer in row["peers"].items() if peer["status"] == "failed"}
    for name, reason in (failed | peers).items():
        note(f"{name} failed on {row['label']}: {reason}")


def _has_failure(results: Iterable[Row]) -> bool:
    return any(result.get("status") == "failed" or result.get("failed_instances") for result in results)


def _show(report: Report, as_json: bool) -> None:
    from ckgen.timing.report import worst_as_workloads
    from ckgen.timing.tables import caption, tables

    if as_json:
        calls = no_instance(report["target"], "layernorm", **report.get("calls", {}))
        return print_json(report["rows"] or [calls])
    print(caption(report))
    for header, lines in tables(report):
        print()
        print_table(header, lines)
    if "survey" in report:
        print(f"\n{worst_as_workloads(report)}", end="")


def _write_views(report: Report, markdown: Path | None, worst: Path | None, plot: Path | None) -> None:
    from ckgen.timing import plots, tables
    from ckgen.timing.report import worst_as_workloads

    if markdown:
        write_named(markdown, tables.markdown(report).encode())
    if worst:
        write_named(worst, worst_as_workloads(report).encode())
    if plot:
        plots.plot(report, plot)
