"""Charts as inline SVG, with text kept as text."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from brinell.analysis.layout import Interval
from brinell.analysis.summary import CurvePoint
from brinell.eps import format_eps

BLUE, RED, GREY = "#2457c5", "#c2410c", "#667085"
_MOST_TICKS = 9
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 10,
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#c7cdd8",
    "axes.labelcolor": GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e7eaf0",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "ytick.major.size": 0,
    "legend.frameon": False,
}


def accuracy_chart(curve: Sequence[CurvePoint], clean: float) -> Markup:
    def draw(axes: Axes) -> None:
        line(axes, eps_axis(axes, curve), [p.accuracy for p in curve], [p.interval for p in curve], BLUE)
        axes.axhline(clean, color=GREY, linestyle=":", label="clean")
        axes.legend(loc="best", labelcolor=GREY)

    return chart("accuracy", (5.2, 3.1), draw)


def success_chart(curve: Sequence[CurvePoint]) -> Markup:
    def draw(axes: Axes) -> None:
        rates, intervals = [p.asr or 0 for p in curve], [p.asr_interval or (0, 0) for p in curve]
        line(axes, eps_axis(axes, curve), rates, intervals, RED)

    return chart("success", (5.2, 3.1), draw)


def eps_axis(axes: Axes, curve: Sequence[CurvePoint]) -> list[float]:
    radii = [point.eps for point in curve]
    if radii[0] > 0 and radii[-1] > 8 * radii[0]:
        axes.set_xscale("log")
    ticks = radii[:: -(-len(radii) // _MOST_TICKS)]
    axes.set_xticks(ticks, [format_eps(eps) for eps in ticks], rotation=35, ha="right", rotation_mode="anchor")
    axes.minorticks_off()
    axes.set_xlabel("eps")
    axes.figure.subplots_adjust(bottom=0.26)
    return radii


def line(axes: Axes, x: Sequence[float], y: Sequence[float], intervals: Sequence[Interval], colour: str) -> None:
    low, high = zip(*intervals, strict=True)
    axes.fill_between(x, low, high, color=colour, alpha=0.14, linewidth=0)
    axes.plot(x, y, color=colour, marker="o", markersize=4, linewidth=2, clip_on=False)


def chart(name: str, inches: tuple[float, float], draw: Callable[[Axes], None], *, fitted: bool = False) -> Markup:
    """Margins that are `fitted` to the labels take as long as all the rest, so only users' names get them."""
    with mpl.rc_context({**mpl.rcParamsDefault, **_STYLE, "svg.hashsalt": name}), warnings.catch_warnings():
        # The browser draws the text with its own fonts, so a glyph that matplotlib's font lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=inches, layout="constrained" if fitted else None)
        if not fitted:
            figure.subplots_adjust(left=0.55 / inches[0], right=1 - 0.2 / inches[0], bottom=0.16, top=0.96)
        axes = figure.subplots()
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        draw(axes)
        file = io.StringIO()
        # savefig would draw the figure twice.
        FigureCanvasSVG(figure).print_svg(file, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = file.getvalue()
    # Group ids would repeat from chart to chart on one page.
    return Markup(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))  # noqa: S704 - matplotlib escapes text
