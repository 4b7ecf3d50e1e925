"""A bench's report, which is plain JSON data: its file, its summary and its tables."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from ckgen.errors import InputError
from ckgen.system.files import write_named

VERSION = 1
TITLES = {
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "liger": "liger-kernel",
    "quack": "quack-kernels",
}

Report = dict[str, Any]
Row = dict[str, Any]
Table = tuple[list[str], list[list[str]]]  # a header and its lines


def save(report: Report, path: Path) -> None:
    """With the summary, and a line for each row."""
    head = {key: value for key, value in report.items() if key != "rows"} | {"summary": summary(report)}
    rows = ",".join(f"\n  {json.dumps(row)}" for row in report["rows"])
    write_named(path, f'{json.dumps(head, indent=1)[:-2]},\n "rows": [{rows}\n ]\n}}\n'.encode())


def load(path: Path) -> Report:
    try:
        report = json.loads(path.read_bytes())
        if report["version"] != VERSION:
            raise InputError(f"{path} has version {report['version']!r}; this ckgen reads version {VERSION}")
        markdown(report)  # reads every key that is needed later
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path} is not a report of `ckgen bench --out`: {error!r}") from None
    return report


def score_of(row: Row, who: str) -> float | None:
    """Copy time / time, of ckgen or a peer."""
    return (row if who == "ckgen" else row["peers"].get(who, {})).get("score")


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value]
    return geometric_mean(known) if known else None


def _slowdown(row: Row, *peers: str) -> float | None:
    """ckgen's time over that of the fastest of these peers."""
    scores = [score for peer in peers if (score := score_of(row, peer))]
    return max(scores) / row["score"] if scores and row["score"] else None


def summary(report: Report) -> list[Row]:
    """Geometric means for each group of rows. Each is over the rows that ran, and `timed` counts those."""
    groups: dict[str, list[Row]] = {}
    for row in report["rows"]:
        groups.setdefault(row["group"], []).append(row)
    if {"seed", "model", "hard"} < groups.keys():
        groups["seed, model and hard"] = groups["seed"] + groups["model"] + groups["hard"]
    if len(groups) > 1:
        groups["all"] = report["rows"]
    return [_summarize(name, rows, ["ckgen", *report["peers"]]) for name, rows in groups.items()]


def _summarize(name: str, rows: list[Row], runners: list[str]) -> Row:
    scores = {who: [score_of(row, who) for row in rows] for who in runners}
    ratios = [(ratio, row["label"]) for row in rows if (ratio := _slowdown(row, "eager", "compile"))]
    behind, lowest = _mean([_slowdown(row, "compile") for row in rows]), filter(None, scores["ckgen"])
    worst = max(ratios, default=(None, None))
    return {
        "group": name,
        "rows": len(rows),
        "score": {who: _mean(values) for who, values in scores.items()},
        "timed": {who: sum(map(bool, values)) for who, values in scores.items()},
        "lowest_score": min(lowest, default=None),
        "speedup_over_compile": 1 / behind if behind else None,
        "worst_time_over_pytorch": worst[0],
        "worst_row": worst[1],
    }


def _text(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _cell(result: Row | None) -> str:
    """A peer that lacks the operator gets a dash."""
    return "failed" if result and result["status"] == "failed" else _text((result or {}).get("score"), ".0%")


def row_table(report: Report) -> Table:
    header = ["set", "problem", "copy, us", "ckgen, us", "ckgen", *(TITLES[peer] for peer in report["peers"])]
    lines = [
        [
            row["group"],
            row["label"],
            _text(row.get("copy_us"), ".1f"),
            _text(row["time_us"], ".1f"),
            _cell(row) if row["status"] == "ok" else row["status"],
            *(_cell(row["peers"].get(peer)) for peer in report["peers"]),
        ]
        for row in report["rows"]
    ]
    return header, lines


def summary_table(report: Report) -> Table:
    header = ["set", "rows", "ckgen", *(TITLES[peer] for peer in report["peers"]), "ckgen's lowest"]
    header += ["speed-up over torch.compile", "worst time / PyTorch's best"]
    lines = []
    for group in summary(report):
        means = [
            _text(mean, ".0%") + (f" ({count} rows)" if 0 < count < group["rows"] else "")
            for mean, count in zip(group["score"].values(), group["timed"].values(), strict=True)
        ]
        ratios = (_text(group[key], ".2f") for key in ("speedup_over_compile", "worst_time_over_pytorch"))
        lines.append(
            [group["group"], str(group["rows"]), *means, _text(group["lowest_score"], ".0%"), *ratios]
        )
    return header, lines


def call_table(report: Report) -> Table:
    calls = report["calls"]
    if calls["status"] != "ok":
        return ["the cost of a call"], [[f"{calls['status']}: {calls['reason']}"]]
    steady = {"PyTorch eager": "eager_us", "ckgen.layernorm": "function_us", "a plan with out=": "plan_us"}
    lines = [
        [title, f"{calls[k]:.1f} us", f"{calls[k] / calls['eager_us']:.2f}"] for title, k in steady.items()
    ]
    lines += [
        ["first call, empty cache", f"{calls['first_call_empty_cache_s']:.3f} s", "-"],
        ["first call, warm cache", f"{calls['first_call_warm_cache_s']:.3f} s", "-"],
        ["a new row count", f"{_text(calls['new_row_count_us'], '.0f')} us", "-"],
    ]
    return [calls["problem"], "host time", "over eager's"], lines


def caption(report: Report) -> str:
    versions = report["versions"]
    named = ", ".join(f"{name} {versions[name]}" for name in ("ckgen", "torch") if name in versions)
    methods = sorted({row["copy_method"] for row in report["rows"] if "copy_method" in row})
    scores = f" Scores are copy time / time, of {report['choice']}. The copy is {' or '.join(methods)}."
    return f"{report['device']} ({report['target']}); {named}.{scores if methods else ''}"


def tables(report: Report) -> list[Table]:
    timed = [row_table(report), summary_table(report)] if report["rows"] else []
    return timed + ([call_table(report)] if "calls" in report else [])


def markdown(report: Report) -> str:
    blocks = [caption(report)]
    for header, lines in tables(report):
        blocks.append(
            "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))
        )
    return "\n\n".join(blocks) + "\n"
