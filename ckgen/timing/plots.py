"""Draws a bench's report: a sweep over the row length, a survey as a distribution, any other as dots."""

from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from ckgen.errors import CkgenError, InputError
from ckgen.system.files import write_named
from ckgen.timing.scores import Report, Row, score_of, sorted_scores
from ckgen.timing.tables import TITLES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STYLES: dict[str, dict[str, Any]] = {  # colours that the colour-blind can tell apart
    "ckgen": {"color": "#0072b2", "marker": "o", "zorder": 5},
    "eager": {"color": "#888888", "marker": "s"},
    "compile": {"color": "#d55e00", "marker": "D", "zorder": 4},
    "liger": {"color": "#009e73", "marker": "^"},
    "quack": {"color": "#cc79a7", "marker": "v"},
}
_MEASURE = "speed, as a share of a copy's"


def check_plot(path: Path) -> None:
    """Raises what `plot` would, before there is anything to lose."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"a plot's name must end in .png, .svg or .pdf; it is {path}")
    if not find_spec("matplotlib"):
        raise CkgenError("a plot needs matplotlib; run `pip install 'ckgen[plot]'`")


def plot(report: Report, path: Path) -> None:
    check_plot(path)
    from matplotlib.figure import Figure

    rows = report["rows"]
    runners = ["ckgen", *report["peers"]]
    if not rows:
        raise InputError("there are no rows to plot")
    if "survey" in report:
        draw = _distribution
        size = (8, 4.4)
    elif all(row["workload"].get("set") == "sweep" for row in rows):
        draw = _sweep
        size = (11, 4.2)
    else:
        draw = _dots
        size = (11, 1.6 + 0.22 * len(rows))
    figure = Figure(figsize=size, layout="constrained")
    draw(figure, rows, runners)
    legend: dict[str, Any] = {}
    for axes in figure.axes:
        axes.grid(color="#e6e6e6")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        legend |= {line.get_label(): line for line in axes.get_legend_handles_labels()[0]}
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(runners), frameon=False)
    figure.suptitle(report["device"])
    image = BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=130)
    write_named(path, image.getvalue())


def _draw(axes: "Axes", who: str, points: list[Any], **style: Any) -> None:
    if points:
        axes.plot(*zip(*points, strict=True), label=TITLES.get(who, who), **_STYLES[who], **style)


def _sweep(figure: "Figure", rows: list[Row], runners: list[str]) -> None:
    ops = list(dict.fromkeys(row["op"] for row in rows))
    for axes, op in zip(figure.subplots(1, len(ops), sharey=True, squeeze=False)[0], ops, strict=True):
        own = [row for row in rows if row["op"] == op]
        for who in runners:
            points = sorted((r["workload"]["shape"][-1], score) for r in own if (score := score_of(r, who)))
            width = {"ckgen": 2, "compile": 0}.get(who, 1)  # torch.compile has too few points to join
            _draw(axes, who, points, linewidth=width, markersize=5 if who == "compile" else 2.5)
        axes.axhline(1, color="black", linewidth=0.8, linestyle=":")
        axes.set_xscale("log", base=2)
        axes.set_xticks([8**power for power in range(1, 7)])
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.set(title=f"{op}, {own[0]['workload']['dtype']}", xlabel="row length")
    figure.axes[0].set(ylabel=_MEASURE, ylim=(0, None))


def _distribution(figure: "Figure", rows: list[Row], runners: list[str]) -> None:
    """Liger and quack have too few of the operators for their curves to compare with the others."""
    axes = figure.subplots()
    for who in runners:
        scores = sorted_scores(rows, who)
        if scores and who in ("ckgen", "eager", "compile"):
            shares = [(place + 0.5) / len(scores) for place in range(len(scores))]
            label = f"{TITLES.get(who, who)}: mean {geometric_mean(scores):.0%}"
            style = _STYLES[who] | {"marker": "", "linewidth": 2.5 if who == "ckgen" else 1.5}
            axes.plot(shares, scores, label=label, **style)
    axes.axhline(1, color="black", linewidth=0.8, linestyle=":")
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set(xlabel=f"share of {len(rows)} random problems, each curve from its slowest to its fastest")
    axes.set(ylabel=_MEASURE, xlim=(0, 1), ylim=(0, None))


def _dots(figure: "Figure", rows: list[Row], runners: list[str]) -> None:
    axes = figure.subplots()
    for who in runners:
        points = [(score, place) for place, row in enumerate(rows) if (score := score_of(row, who))]
        _draw(axes, who, points, linewidth=0, markersize=5)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set_yticks(range(len(rows)), [row["label"] for row in rows], fontsize=8, parse_math=False)
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.set(xlabel=_MEASURE, xlim=(0, None), ylim=(len(rows), -1))
