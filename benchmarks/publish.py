"""Prints the tables of the README and of docs/performance.md from the reports in docs/performance/.

    python -m benchmarks.publish

In a page, each table follows a comment that names it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median

from ckgen.timing import tables
from ckgen.timing.report import load
from ckgen.timing.scores import Row, sorted_scores, summary

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs/performance.md")
REPORTS = ROOT / "docs/performance"
WORKLOADS, SURVEY, SWEEP, CK, FORMULAS, CALLS, SLOW = (
    load(REPORTS / f"{name}.json")
    for name in ("workloads", "survey", "sweep", "ck-tiles", "formulas", "calls", "slow")
)
MODELS = json.loads((REPORTS / "models.json").read_text())["rows"]
INTERFACES = json.loads((REPORTS / "interfaces.json").read_text())
_FUSED_SETS = ("fused", "decode")
_INDEXED_SETS = ("indexed", "both ways", "indexed decode", "routing")
_PLAIN_SETS = ("seed", "model", "hard", "family forward", "family backward", "functor")
_FORMULA_HEADLINES = {"forward": "random formulas", "both ways": "the same with their gradients"}
_COMPILING = {"function": "a function", "fuse": "fuse", "torch.compile": "plain torch.compile"}
_HEADLINES = {
    "fused": "fused operators, on thousands of tokens",
    "decode": "the same in a decode step, and routing",
    "model": "sizes from real models",
    "hard": "odd lengths, very long or short rows, strided axes",
    "seed": "small problems",
    "family backward": "backward passes",
}


def _groups(report: Row) -> dict[str, Row]:
    return {group["group"]: group for group in summary(report)}


def _headline() -> tables.Table:
    runners = ("ckgen", "compile", "eager")
    count = len(SURVEY["rows"])
    scores = {f"{count} random problems of every kind": _groups(SURVEY)["all"]["score"]}
    scores["their tenth percentile"] = {
        who: sorted_scores(SURVEY["rows"], who)[count // 10] for who in runners
    }
    for name, title in _FORMULA_HEADLINES.items():
        scores[title] = _groups(FORMULAS)[name]["score"]
    for name, title in _HEADLINES.items():
        scores[title] = _groups(WORKLOADS)[name]["score"]
    lines = [[title, *(f"{own[who]:.0%}" for who in runners)] for title, own in scores.items()]
    return ["workloads", "ckgen", "torch.compile", "PyTorch eager"], lines


def _rows(sets: tuple[str, ...]) -> tables.Table:
    return tables.row_table(WORKLOADS, [row for row in WORKLOADS["rows"] if row["group"] in sets])


def _speed_up(row: Row, clock: str) -> str:
    theirs = row[f"pytorch_{clock}"]
    return f"{theirs / row[f'ckgen_{clock}']:.2f} ({theirs:.2f} ms)"


def _models() -> tables.Table:
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    modes = ("eager", "eager, as a graph")
    for row in (row for row in MODELS if row["mode"] in modes):
        cells[row["case"]][row["mode"]] = _speed_up(row, "ms")
    return ["case", *modes], [[case, *(own.get(mode, "-") for mode in modes)] for case, own in cells.items()]


def _compiled_models() -> tables.Table:
    lines = [
        [
            row["case"],
            _speed_up(row, "device_ms"),
            _speed_up(row, "ms"),
            str(row["regions"]),
            f"{row['pytorch_compile_s']:.0f} s",
            f"{row['ckgen_compile_s']:.0f} s",
        ]
        for row in MODELS
        if row["mode"] == "compiled"
    ]
    return ["case", "device", "wall clock", "regions taken", "Inductor compiles in", "ckgen in"], lines


def _lengths() -> tables.Table:
    lines = [
        [name, str(group["rows"]), f"{group['score']['ckgen']:.0%}", f"{group['lowest_score']:.0%}"]
        for name, group in _groups(SWEEP).items()
    ]
    return ["operator", "lengths", "geometric mean", "lowest"], lines


def _interfaces(rows: list[Row], cell: Callable[[Row, str], str]) -> tables.Table:
    lines = [
        [name, *(cell(row["us"], name) if name in row["us"] else "-" for row in rows)]
        for name in rows[0]["us"]
        if name != "copy"
    ]
    return ["through", *(row["label"] for row in rows)], lines


def _waits() -> tables.Table:
    lengths = INTERFACES["new_lengths"]
    seconds = {
        f"the first call through {title}, median": median(row["first_s"][name] for row in INTERFACES["rows"])
        for name, title in _COMPILING.items()
    }
    for kind in ("median", "mean", "longest"):
        seconds[f"a new row length, {kind} of {lengths['count']}"] = lengths[f"{kind}_s"]
    seconds |= {f"ckgen {command}": time for command, time in INTERFACES["commands_s"].items()}
    return ["waiting for", "seconds"], [[title, f"{time:.3f}"] for title, time in seconds.items()]


def _tiles() -> tables.Table:
    labels = {row["label"] for row in CK["rows"]}
    own = _groups(WORKLOADS | {"rows": [row for row in WORKLOADS["rows"] if row["label"] in labels]})
    lines = [
        [
            tables.title_of(name),
            str(group["rows"]),
            *(f"{each['score']['ckgen']:.0%}" for each in (group, own[name])),
        ]
        for name, group in _groups(CK).items()
    ]
    return ["set", "rows", "CK's tiles in ckgen's templates", "ckgen's tiles"], lines


TABLES = {
    "headline": _headline(),
    "survey": tables.survey_table(SURVEY),
    "formulas": tables.survey_table(FORMULAS),
    "fused": _rows(_FUSED_SETS),
    "indexed": _rows(_INDEXED_SETS),
    "slow": tables.row_table(SLOW, SLOW["rows"]),
    "compiled": _compiled_models(),
    "models": _models(),
    "sets": tables.summary_table(WORKLOADS),
    "rows": _rows(_PLAIN_SETS),
    "lengths": _lengths(),
    "calls": tables.call_table(CALLS),
    "small": _interfaces(INTERFACES["rows"][::2], lambda us, name: f"{us[name]:.1f}"),
    "large": _interfaces(INTERFACES["rows"][1::2], lambda us, name: f"{us['copy'] / us[name]:.0%}"),
    "waits": _waits(),
    "tiles": _tiles(),
}


def printed(page: Path) -> str:
    def table(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{tables.as_markdown(TABLES[found[1]])}\n"

    return re.sub(r"<!-- (\w+) -->\n(?:\|.*\n)*", table, page.read_text())


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(printed(path))
