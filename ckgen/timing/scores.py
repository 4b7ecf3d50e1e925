"""What the rows of a bench's report add up to. A score is a copy's time over ckgen's, or a peer's."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

Report = dict[str, Any]
Row = dict[str, Any]

BOTH_WAYS = "both ways"  # The rows of this set are timed with their gradients.
LOW_SCORE = 0.5
FAR_BEHIND = 1.1  # times as long as the faster of PyTorch's eager and compiled forms
_FEWEST_WORST = 10


def score_of(row: Row, who: str) -> float | None:
    """Copy time / time, of ckgen or a peer."""
    return (row if who == "ckgen" else row["peers"].get(who, {})).get("score")


def sorted_scores(rows: Sequence[Row], who: str) -> list[float]:
    """The scores of the rows that ran, from the lowest up."""
    return sorted(filter(None, (score_of(row, who) for row in rows)))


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
    scores = {who: sorted_scores(rows, who) for who in runners}
    own = scores["ckgen"]
    ratios = [(ratio, row["label"]) for row in rows if (ratio := _slowdown(row, "eager", "compile"))]
    worst_ratio, worst_label = max(ratios, default=(None, None))
    behind_compile = _mean([_slowdown(row, "compile") for row in rows])
    return {
        "group": name,
        "rows": len(rows),
        "score": {who: _mean(values) for who, values in scores.items()},
        "timed": {who: len(values) for who, values in scores.items()},
        "tenth_percentile": own[len(own) // 10] if own else None,
        "lowest_score": min(own, default=None),
        "low_scores": sum(score < LOW_SCORE for score in own),
        "speedup_over_compile": 1 / behind_compile if behind_compile else None,
        "compared_with_pytorch": len(ratios),
        "behind_pytorch": sum(ratio > FAR_BEHIND for ratio, _ in ratios),
        "worst_time_over_pytorch": worst_ratio,
        "worst_row": worst_label,
    }


def worst_rows(report: Report) -> list[Row]:
    """The lowest few, and every other that is low or behind PyTorch. Those that did not run come first."""
    ranked = sorted(report["rows"], key=lambda row: row["score"] or 0)
    return ranked[:_FEWEST_WORST] + [row for row in ranked[_FEWEST_WORST:] if _is_poor(row)]


def _is_poor(row: Row) -> bool:
    return (row["score"] or 0) < LOW_SCORE or (_slowdown(row, "eager", "compile") or 0) > FAR_BEHIND
