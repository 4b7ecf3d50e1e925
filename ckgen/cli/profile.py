"""`ckgen profile`."""

import csv
import sys
from typing import Annotated

from typer import Exit, Option

from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, print_table, progress_bar
from ckgen.cli.timing import MEASURES, timing_record
from ckgen.errors import InputError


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
    # The registry comes first, since it may bring the operator.
    registry, _ = o.open_registry(build, instances, target, instance=instance)
    problem = problem_of(o.row_from(words, op))
    selected = registry.select(problem)
    fixture = timing.fixture_for(problem, registry.target)
    able = registry.supported(problem)
    chosen = o.matching(dict.fromkeys([*able, *registry.candidates(problem)]), None, instance)
    with progress_bar("compiling") as update:
        timing.precompile(registry, [(problem, chosen)], update)
    rows = timing.profile(registry, problem, chosen, fixture=fixture)
    timed = [row for row in rows if row.status == "ok"]
    failed = [row for row in rows if row.status == "failed"]
    shown = timed + failed if (timed or failed) and not refusals else rows
    records = [timing_record(row, selected=row.instance == selected) for row in shown]
    if as_json:
        print_json(records)
    elif as_csv:
        columns = ("name", "op", "kernel", "target", *MEASURES, "selected")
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
