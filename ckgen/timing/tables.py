"""A bench's report as tables, for the terminal and as Markdown."""

import re
from collections.abc import Sequence

from ckgen.errors import printable
from ckgen.timing.scores import FAR_BEHIND, LOW_SCORE, Report, Row, summary, worst_rows

TITLES = {
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "liger": "liger-kernel",
    "quack": "quack-kernels",
}
_GROUP_TITLES = {
    "seed": "small",
    "seed, model and hard": "small, model and hard",
    "family forward": "other forward",
    "family backward": "backward",
}

Table = tuple[list[str], list[list[str]]]  # a header and its lines


def title_of(group: str) -> str:
    return _GROUP_TITLES.get(group, group)


def _text(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _cell(result: Row | None) -> str:
    """A peer that lacks the operator gets a dash."""
    return "failed" if result and result["status"] == "failed" else _text((result or {}).get("score"), ".0%")


def row_table(report: Report, rows: Sequence[Row]) -> Table:
    header = ["set", "problem", "copy, us", "ckgen, us", "ckgen", *(TITLES[peer] for peer in report["peers"])]
    lines = [
        [
            title_of(row["group"]),
            row["label"],
            _text(row.get("copy_us"), ".1f"),
            _text(row["time_us"], ".1f"),
            _cell(row) if row["status"] == "ok" else row["status"],
            *(_cell(row["peers"].get(peer)) for peer in report["peers"]),
        ]
        for row in rows
    ]
    return header, lines


def _means(group: Row) -> list[str]:
    """The geometric means of ckgen and the peers. One that lacks some rows says how many it has."""
    return [
        _text(mean, ".0%") + (f" ({count} rows)" if 0 < count < group["rows"] else "")
        for mean, count in zip(group["score"].values(), group["timed"].values(), strict=True)
    ]


def summary_table(report: Report) -> Table:
    header = ["set", "rows", "ckgen", *(TITLES[peer] for peer in report["peers"]), "ckgen's lowest"]
    header += ["speed-up over torch.compile", "worst time / PyTorch's best"]
    lines = [
        [
            title_of(group["group"]),
            str(group["rows"]),
            *_means(group),
            _text(group["lowest_score"], ".0%"),
            _text(group["speedup_over_compile"], ".2f"),
            _text(group["worst_time_over_pytorch"], ".2f"),
        ]
        for group in summary(report)
    ]
    return header, lines


def survey_table(report: Report) -> Table:
    header = ["kind", "rows", "geometric mean", "tenth percentile", "lowest", f"under {LOW_SCORE:.0%}"]
    header += [f"over {FAR_BEHIND - 1:.0%} slower than PyTorch", *(TITLES[peer] for peer in report["peers"])]
    lines = []
    for group in summary(report):
        own, *peers = _means(group)
        compared = group["compared_with_pytorch"]
        lines.append(
            [
                group["group"],
                str(group["rows"]),
                own,
                _text(group["tenth_percentile"], ".0%"),
                _text(group["lowest_score"], ".0%"),
                str(group["low_scores"]),
                f"{group['behind_pytorch']} of {compared}" if compared else "-",
                *peers,
            ]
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
    for times in calls["kinds_us"]:  # The first of each group is PyTorch's.
        lines += (
            [name, f"{us:.1f} us", f"{us / next(iter(times.values())):.2f}"] for name, us in times.items()
        )
    counts = f", 1 to {calls['most_rows']} in random order" if calls["most_rows"] else ""
    lines += [
        ["first call, empty cache", f"{calls['first_call_empty_cache_s']:.3f} s", "-"],
        ["first call, warm cache", f"{calls['first_call_warm_cache_s']:.3f} s", "-"],
        [f"a new row count{counts}", f"{_text(calls['new_row_count_us'], '.1f')} us", "-"],
        ["a new row count over a repeated call", _text(calls["new_over_repeated"], ".2f"), "-"],
    ]
    return [calls["problem"], "host time", "over eager's"], lines


def caption(report: Report) -> str:
    versions = report["versions"]
    named = ", ".join(f"{name} {versions[name]}" for name in ("ckgen", "torch") if name in versions)
    methods = sorted({row["copy_method"] for row in report["rows"] if "copy_method" in row})
    scores = f" Scores are copy time / time, of {report['choice']}. The copy is {' or '.join(methods)}."
    survey = (
        " A survey of {count} problems, with seed {seed}.".format(**report["survey"])
        if "survey" in report
        else ""
    )
    return f"{report['device']} ({report['target']}); {named}.{survey}{scores if methods else ''}"


def tables(report: Report) -> list[Table]:
    """A survey has too many rows to show, so it shows only the worst."""
    found = []
    if "survey" in report:
        found += [survey_table(report), row_table(report, worst_rows(report))]
    elif report["rows"]:
        found += [row_table(report, report["rows"]), summary_table(report)]
    if "calls" in report:
        found.append(call_table(report))
    return found


def _escaped(text: str) -> str:
    """Text that Markdown shows as it is. A set's name, for one, is the user's."""
    return re.sub(r"[\\|<>&\[\]*`~]", r"\\\g<0>", printable(text))


def as_markdown(table: Table) -> str:
    header, lines = table
    cells = (map(_escaped, line) for line in (header, ["---"] * len(header), *lines))
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def markdown(report: Report) -> str:
    return "\n\n".join([_escaped(caption(report)), *map(as_markdown, tables(report))]) + "\n"
