"""`ckgen tune`."""

from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

from typer import Argument, Exit, Option

from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, progress_bar
from ckgen.cli.timing import file_flag, no_instance, timing_record


def tune(
    files: Annotated[list[Path], Argument(metavar="WORKLOADS.yaml...", help="With --merge, tuning files.")],
    out: Annotated[Path, file_flag("--out", "The tuning file. Problems that it has are skipped.")] = Path(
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
    registry, _ = o.open_registry(build, instances, target, instance=instance)
    listed = [workload for file in files for workload in read_workloads(file)]
    workloads = o.matching_workloads(listed, registry, sets, op, instance)
    work, skipped = tuner.pending(registry, (w.problem for w in workloads), out, instance, again)
    say = note if as_json else print
    records = []
    gaps = []
    with progress_bar("compiling") as update:
        for done, result in enumerate(tuner.tune(registry, work, out, jobs=jobs, compiling=update), 1):
            update(done, len(work), "timing")
            problem = str(result.problem)
            for timing in result.timings:
                if timing.status == "failed":
                    say(f"FAILED {timing.instance.name} on {problem}: {timing.reason}")
                    records.append(timing_record(timing, problem=problem))
            if winner := result.winner:
                gaps += [result.gap] if result.gap else []
                gap = f"takes {result.gap:.2f} times as long" if result.gap else "failed"
                say(f"{problem}: {winner.instance.name}, {winner.time_us:.2f} us; the heuristic's {gap}")
                guess = result.guessed and result.guessed.name
                records.append(
                    timing_record(winner, problem=problem, heuristic=guess, heuristic_ratio=result.gap)
                )
            elif all(timing.status == "refused" for timing in result.timings):
                reason = f"no instance supports {problem}"
                say(f"REFUSED: {reason}")
                records.append(
                    no_instance(registry.target, result.problem.op, status="refused", reason=reason)
                )
    if as_json:
        print_json(records)
    tuned = sum(entry["status"] == "ok" for entry in records)
    say(f"tuned {tuned} of {len(work)} problems into {out}, which had {skipped} already")
    if gaps:
        say(f"the heuristic's choices take {geometric_mean(gaps):.3f} times as long, in geometric mean")
    if tuned < len(records):
        raise Exit(1)
