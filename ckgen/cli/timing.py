"""`ckgen profile`, `ckgen tune` and `ckgen bench`."""

import csv
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, print_table, progress_bar, record
from ckgen.errors import InputError
from ckgen.paths import WORKLOADS
from ckgen.system.files import write_named

if TYPE_CHECKING:
    from ckgen.timing import Timing

_MEASURES = ("status", "reason", "time_us", "gb_per_s", "copy_us", "score")


def _file(flag: str, text: str) -> Any:
    return Option(flag, metavar="FILE", dir_okay=False, help=text)


def _record(timing: "Timing", **more: Any) -> dict[str, Any]:
    return record(timing.instance, **{key: getattr(timing, key) for key in _MEASURES}, **more)


def _no_instance(target: str, op: str, **more: Any) -> dict[str, Any]:
    """The keys of a record, for a problem that no instance ran."""
    return dict.fromkeys(("name", "kernel", "dtypes", "params")) | {"op": op, "target": target} | more


def profile(
    words: o.RowWords = None,
    build: o.BuildFlag = None,
    instances: o.InstancesFlag = None,
    target: o.TargetFlag = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    refusals: Annotated[bool, Option("--refusals", help="Also list those that refuse, and why.")] = False,
    as_json: o.JsonFlag = False,
    as_csv: Annotated[bool, Option("--csv", help="Print only CSV.")] = False,
) -> None:
    """Check and time every instance that supports one problem."""
    from ckgen import timing
    from ckgen.catalog.workloads import problem_of

    if as_json and as_csv:
        raise InputError("give --json or --csv, not both")
    registry, _ = o.open_registry(build, instances, target)  # first, since it may bring the operator
    problem = problem_of(o.row_from(words, op))
    selected, fixture = registry.select(problem), timing.fixture_for(problem, registry.target)
    able = registry.supported(problem)
    chosen = o.matching(dict.fromkeys([*able, *registry.candidates(problem)]), None, instance)
    with progress_bar("compiling") as update:
        timing.precompile(registry, [(problem, chosen)], update)
    rows = timing.profile(registry, problem, chosen, fixture=fixture)
    timed, failed = ([row for row in rows if row.status == status] for status in ("ok", "failed"))
    shown = timed + failed if (timed or failed) and not refusals else rows
    records = [_record(row, selected=row.instance == selected) for row in shown]
    if as_json:
        print_json(records)
    elif as_csv:
        columns = ("name", "op", "kernel", "target", *_MEASURES, "selected")
        writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
    else:
        lines = [
            (
                r["name"],
                f"{r['time_us']:.2f}",
                f"{r['gb_per_s']:.1f}",
                f"{r['score']:.0%}",
                "selected" * r["selected"],
            )
            for r in records[: len(timed)]
        ]
        print_table(("instance", "time, us", "GB/s", "of a copy", ""), lines)
        for row in shown[len(timed) :]:
            print(f"{row.status.upper()} {row.instance.name}: {row.reason}")
    if timed:
        note(f"a copy of {fixture.bytes} bytes takes {fixture.copy_us:.2f} us: {fixture.copy_method}")
    if failed or not timed:
        raise Exit(1)


def tune(
    files: Annotated[list[Path], Argument(metavar="WORKLOADS.yaml...", help="With --merge, tuning files.")],
    out: Annotated[Path, _file("--out", "The tuning file. Problems that it has are skipped.")] = Path(
        "tuning.yaml"
    ),
    merge: Annotated[bool, Option("--merge", help="Time nothing; add these tuning files to --out.")] = False,
    again: Annotated[bool, Option("--again", help="Also time the problems that --out has.")] = False,
    sets: o.SetFlag = None,
    build: o.BuildFlag = None,
    instances: o.InstancesFlag = None,
    target: o.TargetFlag = None,
    op: o.OpFlag = None,
    instance: o.InstanceFlag = None,
    jobs: o.JobsFlag = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Time the candidates for each workload, and keep the winners."""
    from ckgen.catalog import tuning
    from ckgen.catalog.workloads import read_workloads
    from ckgen.timing import tuner

    if merge:
        tuning.merge(files, out)
        note(f"{out} has {len(tuning.Tuning.read(out).entries)} entries")
        return print_json([]) if as_json else None
    registry, _ = o.open_registry(build, instances, target)
    listed = [workload for file in files for workload in read_workloads(file)]
    workloads = o.matching_workloads(listed, registry, sets, op, instance)
    work, skipped = tuner.pending(registry, (w.problem for w in workloads), out, instance, again)
    say, records, gaps = note if as_json else print, [], []
    with progress_bar("compiling") as update:
        for done, result in enumerate(tuner.tune(registry, work, out, jobs=jobs, compiling=update), 1):
            update(done, len(work), "timing")
            problem = str(result.problem)
            for timing in result.timings:
                if timing.status == "failed":
                    say(f"FAILED {timing.instance.name} on {problem}: {timing.reason}")
                    records.append(_record(timing, problem=problem))
            if winner := result.winner:
                gaps += [result.gap] if result.gap else []
                gap = f"takes {result.gap:.2f} times as long" if result.gap else "failed"
                say(f"{problem}: {winner.instance.name}, {winner.time_us:.2f} us; the heuristic's {gap}")
                guess = result.guessed and result.guessed.name
                records.append(_record(winner, problem=problem, heuristic=guess, heuristic_ratio=result.gap))
            elif all(timing.status == "refused" for timing in result.timings):
                reason = f"no instance supports {problem}"
                say(f"REFUSED: {reason}")
                records.append(
                    _no_instance(registry.target, result.problem.op, status="refused", reason=reason)
                )
    if as_json:
        print_json(records)
    tuned = sum(entry["status"] == "ok" for entry in records)
    say(f"tuned {tuned} of {len(work)} problems into {out}, which had {skipped} already")
    if gaps:
        say(f"the heuristic's choices take {geometric_mean(gaps):.3f} times as long, in geometric mean")
    if tuned < len(records):
        raise Exit(1)


def bench(
    file: Annotated[
        Path | None, Argument(metavar="[WORKLOADS.yaml]", help="[default: the shipped list]")
    ] = None,
    out: Annotated[Path | None, _file("--out", "Write the report as JSON, after every row.")] = None,
    plot: Annotated[Path | None, _file("--plot", "Draw the scores, as .png, .svg or .pdf.")] = None,
    markdown: Annotated[Path | None, _file("--markdown", "Write the tables as Markdown.")] = None,
    saved: Annotated[Path | None, _file("--from", "Time nothing; show a report that --out wrote.")] = None,
    peers: Annotated[
        str | None,
        Option("--peers", metavar="eager,compile,liger,quack|none", help="[default: all installed]"),
    ] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Time layernorm and softmax over many row lengths.")
    ] = False,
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
    from ckgen.catalog.workloads import read_workloads
    from ckgen.timing import bench as benches
    from ckgen.timing import plots
    from ckgen.timing import report as reports
    from ckgen.timing.call_costs import call_costs

    if sum(map(bool, (file, sweep, saved))) > 1:
        raise InputError("give only one of a workload list, --sweep and --from")
    if plot:
        plots.check_plot(plot)

    def keep() -> None:
        if out:
            reports.save(report, out)

    if saved:
        report = reports.load(saved)
    else:
        registry, _ = o.open_registry(build, instances, target, tuning=tuning)
        workloads, names = [], [] if peers == "none" else None if peers is None else peers.split(",")
        if not calls or file or sweep or sets or op:
            listed = benches.sweep_workloads() if sweep else read_workloads(file or WORKLOADS)
            workloads = o.matching_workloads(listed, registry, sets, op, instance)
        rivals = benches.choose_peers(names, registry.target) if workloads else []
        report = benches.new_report(registry, rivals, best)
        with progress_bar("compiling") as update:
            for chosen, row in benches.bench(
                registry, workloads, rivals, best=best, pattern=instance, jobs=jobs, compiling=update
            ):
                report["rows"].append(
                    (record(chosen) if chosen else _no_instance(registry.target, row["op"])) | row
                )
                keep()
                update(len(report["rows"]), len(workloads), "timing")
                _note_trouble(row)
        if calls or (calls is None and not sweep):
            report["calls"] = call_costs(registry.target)
    keep()
    _show(report, as_json)
    if markdown:
        write_named(markdown, reports.markdown(report).encode())
    if plot:
        plots.plot(report, plot)
    results = [*report["rows"], report.get("calls", {})]
    if not saved and any(r.get("status") == "failed" or r.get("failed_instances") for r in results):
        raise Exit(1)


def _note_trouble(row: dict[str, Any]) -> None:
    failed = row.get("failed_instances") or ({"ckgen": row["reason"]} if row["status"] == "failed" else {})
    peers = {name: peer["reason"] for name, peer in row["peers"].items() if peer["status"] == "failed"}
    for name, reason in (failed | peers).items():
        note(f"{name} failed on {row['label']}: {reason}")


def _show(report: dict[str, Any], as_json: bool) -> None:
    from ckgen.timing.report import caption, tables

    if as_json:
        calls = _no_instance(report["target"], "layernorm", **report.get("calls", {}))
        return print_json(report["rows"] or [calls])
    print(caption(report))
    for header, lines in tables(report):
        print()
        print_table(header, lines)
