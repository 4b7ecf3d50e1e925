"""`ckgen refit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ckgen.cli import options as o
from ckgen.cli.output import progress_bar
from ckgen.cli.timing import file_flag


def refit(
    out: Annotated[Path, file_flag("--out", "The factors, for CKGEN_HEURISTIC.")] = Path("heuristic.json"),
    timings: Annotated[Path, file_flag("--timings", "Where the timings are kept.")] = Path("timings.json"),
    measure: Annotated[
        bool, Option("--measure/--no-measure", help="Time the tiles, or fit to the timings that are there.")
    ] = True,
    problems: Annotated[int, Option(min=8, metavar="N", help="How many random problems to time.")] = 1020,
    instances: o.InstancesFlag = None,
    target: o.TargetFlag = None,
    jobs: o.JobsFlag = None,
) -> None:
    """Time the tiles on random problems, and fit the heuristic to this GPU."""
    from ckgen.selection.heuristic import factors_in_use
    from ckgen.system.files import write_named
    from ckgen.timing import calibration, fitting

    if measure:
        registry, _ = o.open_registry(None, instances, target)
        rows = calibration.calibration_rows(problems)
        table = calibration.Timings.empty(registry.target, rows)
        try:
            with progress_bar("compiling") as update:
                for done, timed in enumerate(
                    calibration.measure(registry, rows, jobs=jobs, compiling=update), 1
                ):
                    table.problems.extend(timed)
                    update(done, len(rows), "timing")
        finally:
            if table.problems:
                write_named(timings, table.encode())
    else:
        table = calibration.Timings.read(timings)
        registry, _ = o.open_registry(None, instances, table.target)
    fitted, held_out = (fitting.contests(registry, part) for part in fitting.split(table.problems))
    factors = fitting.fit(fitted)
    before, after = (fitting.regret(held_out, each) for each in (factors_in_use(), factors))
    write_named(out, fitting.encode(factors, table.device))
    print(f"on {len(held_out)} held-out problems, the heuristic's choices take longer than the best by")
    print(f"  {before:.1%} with the factors in use, {after:.1%} with the new ones")
    print(f"to use them, set CKGEN_HEURISTIC to {out.absolute()}")
