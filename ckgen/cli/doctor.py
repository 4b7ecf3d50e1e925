"""`ckgen doctor`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ckgen.backends import rocm
from ckgen.cli.options import JsonFlag
from ckgen.cli.output import note, print_json
from ckgen.errors import InputError


def doctor(
    file: Annotated[Path | None, Argument(metavar="FILE", help="[default: ckgen-report.txt]")] = None,
    fetch: Annotated[bool, Option("--fetch", help="Fetch hiprtc, unless one can be found.")] = False,
    report: Annotated[bool, Option("--report", help="Run a short verify and bench, and write FILE.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what was found, what is missing, and how to get it."""
    from ckgen.cli.bug_report import write_report
    from ckgen.cli.machine import findings

    if file and not report:
        raise InputError(f'unexpected argument "{file}"; a file goes with --report')
    if fetch and rocm.supported():
        rocm.fetch(note)
    if as_json:
        print_json(
            {"name": f.name, "status": "ok" if f.found else "failed", "reason": f.detail} for f in findings()
        )
    else:
        for finding in findings():  # A driver that crashes leaves the lines before its own.
            print(finding, flush=True)
    if report:
        path = file or Path("ckgen-report.txt")
        passed = write_report(path, note)
        note(f"wrote {path}; {'all passed' if passed else 'it shows failures: attach it to a bug report'}")
        if not passed:
            raise Exit(1)
