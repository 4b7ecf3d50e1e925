"""The files that a bench writes: its report, which is plain JSON data, and a list of its worst rows."""

import json
from pathlib import Path

from ckgen.catalog.definitions import KEYS
from ckgen.catalog.editing import one_line
from ckgen.errors import InputError
from ckgen.migrations.reports import VERSION, current_report
from ckgen.system.files import write_named
from ckgen.timing.scores import Report, summary, worst_rows
from ckgen.timing.tables import markdown


def save(report: Report, path: Path) -> None:
    """Writes a report as JSON, with its summary and with a line for each row."""
    head = {key: value for key, value in report.items() if key not in ("summary", "rows")}
    text = json.dumps(head, indent=1).removesuffix("\n}")
    for key, rows in (("summary", summary(report)), ("rows", report["rows"])):
        lines = ",".join(f"\n  {json.dumps(row, separators=(',', ':'))}" for row in rows)
        text += f',\n "{key}": [{lines}\n ]'
    write_named(path, f"{text}\n}}\n".encode())


def load(path: Path) -> Report:
    try:
        report = json.loads(path.read_bytes())
        if report["version"] not in range(1, VERSION + 1):
            raise InputError(f"{path} has version {report['version']!r}; this ckgen reads up to {VERSION}")
        report = current_report(report)
        markdown(report)  # these two read every key that is needed later
        worst_as_workloads(report)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path} is not a report of `ckgen bench --out`: {error!r}") from None
    return report


def worst_as_workloads(report: Report) -> str:
    """A workload list, for `tune`, `bench` and `build --for`."""
    rows = worst_rows(report)
    sections = {key: {name: own for row in rows for name, own in row.get(key, {}).items()} for key in KEYS}
    lines = [f"version: {1 + any(sections.values())}"]
    for key in filter(sections.get, KEYS):
        lines += [f"{key}:", *(f"  {one_line({name: own})[1:-1]}" for name, own in sections[key].items())]
    lines.append("workloads:")
    for row in rows:
        fields = one_line(row["workload"])
        outcome = f"{row['score']:.0%}" if row["score"] else "did not run"
        lines.append(f"  - {fields}  # {outcome}")
    return "\n".join(lines) + "\n"
