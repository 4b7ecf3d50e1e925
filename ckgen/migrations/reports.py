"""The report of a bench. Version 1 timed one kind of call, and at first only a few counts of rows."""

from typing import Any

VERSION = 2


def current_report(report: dict[str, Any]) -> dict[str, Any]:
    if report["version"] == 1 and report.get("calls"):
        report["calls"] = {"kinds_us": [], "most_rows": None, "new_over_repeated": None} | report["calls"]
    return report | {"version": VERSION}
