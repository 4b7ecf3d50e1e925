"""Results go to stdout and all else to stderr, as plain text: never wrapped, cut or read as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ckgen.errors import printable
from ckgen.kernels.instances import Instance


def note(text: str) -> None:
    print(text, file=sys.stderr)


def record(instance: Instance, **more: object) -> dict[str, Any]:
    """An instance as an entry of --json's list, with keys such as status, reason and time_us."""
    keys = ("name", "op", "kernel", "functor", "epilogue", "dtypes", "params", "target")
    return {key: getattr(instance, key) for key in keys} | more


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    """A list with an entry on each line."""
    print("[" + ",".join(f"\n {json.dumps(entry)}" for entry in records) + "\n]")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns: text to the left, numbers to the right. None is a dash."""
    body = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    columns = list(zip(header, *body, strict=True))
    widths = [max(map(len, column)) for column in columns]
    numeric = [all(cell[:1].isdigit() or cell == "-" for cell in column[1:]) for column in columns]
    for line in (header, *body):
        cells = zip(line, widths, numeric, strict=True)
        print("  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in cells).rstrip())


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields `update(done, total, title=None)`. The bar is drawn on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total, title=None: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total, now=title: bar.update(task, completed=done, total=total, description=now)
