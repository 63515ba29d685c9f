"""Charts as inline SVG, with text kept as text."""

import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import special

from brinell.analysis.summary import CurvePoint, Interval, Sweep
from brinell.eps import format_eps
from brinell.report.wording import strength_text
from brinell.store.run import Array

_BLUE, _RED, _GREY = "#2457c5", "#c2410c", "#667085"
_MOST_TICKS = 9
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#c7cdd8",
    "axes.labelcolor": _GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e7eaf0",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "ytick.major.size": 0,
    "legend.frameon": False,
}


def accuracy_chart(curve: Sequence[CurvePoint], clean: float) -> Markup:
    def draw(axes: Axes) -> None:
        _line(axes, _eps_axis(axes, curve), [p.accuracy for p in curve], [p.interval for p in curve], _BLUE)
        axes.axhline(clean, color=_GREY, linestyle=":", label="clean")
        axes.legend(loc="best", labelcolor=_GREY)

    return _chart("accuracy", (5.2, 3.1), draw)


def success_chart(curve: Sequence[CurvePoint]) -> Markup:
    def draw(axes: Axes) -> None:
        rates, intervals = [p.asr or 0 for p in curve], [p.asr_interval or (0, 0) for p in curve]
        _line(axes, _eps_axis(axes, curve), rates, intervals, _RED)

    return _chart("success", (5.2, 3.1), draw)


def sweep_chart(kind: str, sweep: Sweep) -> Markup:
    def draw(axes: Axes) -> None:
        strengths = [point.strength for point in sweep.curve]
        _line(axes, strengths, [p.accuracy for p in sweep.curve], [p.interval for p in sweep.curve], _BLUE)
        ticks = strengths[:: 2 if len(strengths) > 7 else 3]
        axes.set_xticks(ticks, [strength_text(kind, tick).removeprefix("quality ") for tick in ticks])
        axes.set_xlabel("quality" if kind == "jpeg" else sweep.unit)
        for knee in {*sweep.knees.values()}:
            if knee is not None:
                axes.axvline(knee, color=_RED, linestyle="--", linewidth=1)
                axes.annotate("knee", (knee, 0.03), (4, 0), textcoords="offset points", color=_RED)

    return _chart(kind, (3.4, 2.4), draw)


def confidence_chart(index: int, known: Array, unknown: Array, threshold: float) -> Markup:
    def draw(axes: Axes) -> None:
        levels = np.linspace(0, 1, 101)
        for log_odds, colour, label in ((known, _BLUE, "test images"), (unknown, _RED, "unknown inputs")):
            accepted = [(log_odds >= level).mean() for level in special.logit(levels)]
            axes.plot(levels, accepted, color=colour, linewidth=2, label=label)
        axes.axvline(threshold, color=_GREY, linestyle=":")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel("confidence required")
        axes.legend(loc="best", labelcolor=_GREY)

    return _chart(f"unknown-{index}", (5.2, 3.1), draw)


def _eps_axis(axes: Axes, curve: Sequence[CurvePoint]) -> list[float]:
    radii = [point.eps for point in curve]
    if radii[0] > 0 and radii[-1] > 8 * radii[0]:
        axes.set_xscale("log")
    ticks = radii[:: -(-len(radii) // _MOST_TICKS)]
    axes.set_xticks(ticks, [format_eps(eps) for eps in ticks], rotation=35, ha="right", rotation_mode="anchor")
    axes.minorticks_off()
    axes.set_xlabel("eps")
    return radii


def _line(axes: Axes, x: Sequence[float], y: Sequence[float], intervals: Sequence[Interval], colour: str) -> None:
    low, high = zip(*intervals, strict=True)
    axes.fill_between(x, low, high, color=colour, alpha=0.14, linewidth=0)
    axes.plot(x, y, color=colour, marker="o", markersize=4, linewidth=2, clip_on=False)


def _chart(name: str, inches: tuple[float, float], draw: Callable[[Axes], None]) -> Markup:
    with mpl.rc_context({**mpl.rcParamsDefault, **_STYLE, "svg.hashsalt": name}):
        figure = Figure(figsize=inches, layout="constrained")
        axes = figure.subplots()
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        draw(axes)
        file = io.StringIO()
        figure.savefig(
            file, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = file.getvalue()
    # Group ids would repeat from chart to chart on one page.
    return Markup(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))  # noqa: S704 - matplotlib escapes text
