"""The command line. It only parses and prints, and imports what is slow inside the command that needs it."""

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from ckgen import __version__
from ckgen.cli import (
    bench,
    build,
    cache,
    doctor,
    export,
    init,
    inspect,
    lookup,
    options,
    profile,
    refit,
    tune,
    verify,
)
from ckgen.cli.output import note
from ckgen.errors import CkgenError, InputError
from ckgen.operators.table import DEFINITIONS

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(build.build)
app.command("list")(lookup.list_instances)
app.command(context_settings=options.ROW_SETTINGS)(lookup.explain)
app.command()(verify.verify)
app.command(context_settings=options.ROW_SETTINGS)(profile.profile)
app.command()(tune.tune)
app.command()(bench.bench)
app.command()(refit.refit)
app.command(context_settings=options.ROW_SETTINGS)(inspect.inspect)
app.command()(doctor.doctor)
app.command()(init.init)
app.command()(init.schema)
app.command()(export.export)
app.add_typer(cache.app, name="cache")


def _version(asked: bool) -> None:
    if asked:
        print(f"ckgen {__version__}")
        raise Exit


@app.callback()
def _top(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print it.")] = False,
) -> None:
    """Generate, build, check and time memory-bound GPU kernels."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 1 if the work failed, 2 if the input was wrong and 130 on Ctrl-C."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"ckgen: warning: {message}")
            try:
                app(arguments, prog_name="ckgen")
            finally:
                sys.stdout.flush()
    except (CkgenError, OSError, MemoryError) as error:
        if not isinstance(error, BrokenPipeError):
            note(f"ckgen: {str(error) or 'out of memory'}")
            if isinstance(error, InputError):
                _note_undefined_operators(arguments or sys.argv)
        _abandon_stdout()
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as stop:  # Typer turns Ctrl-C into this
        if stop.code == 130:
            note("ckgen: interrupted")
        raise


def _note_undefined_operators(arguments: Sequence[str]) -> None:
    """A build holds the code of a user's operators, but not their definitions, which a problem needs."""
    from ckgen.builder.manifest import read_manifest

    flags = dict(pairwise(part for word in arguments for part in word.split("=", 1)))
    if "--build" not in flags or "--instances" in flags:
        return
    with suppress(CkgenError):
        manifest = read_manifest(Path(flags["--build"]).resolve())
        if manifest and (undefined := {entry.op for entry in manifest.entries()} - DEFINITIONS.keys()):
            names = ", ".join(sorted(undefined))
            note(f"for {names}, add --instances FILE: the file that the build was made from")


def _abandon_stdout() -> None:
    """If stdout is closed or full, Python would complain of it again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
