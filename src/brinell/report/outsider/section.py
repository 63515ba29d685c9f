"""What this part's template needs."""

from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes

from brinell.analysis.outsider.layout import BlackBox
from brinell.analysis.summary import Summary
from brinell.report.charts import BLUE, GREY, RED, chart, line
from brinell.report.outsider import wording


def outsider_section(summary: Summary) -> dict[str, Any]:
    figures = summary.black_box
    if figures is None:
        return {}
    outsiders = wording.outsiders(figures)
    return {
        "outsiders": outsiders,
        "chart": _success_by_queries(figures) if any(each.by_queries for each in outsiders.values()) else None,
        "defences": wording.defences(figures),
        "beside": wording.beside_white_box(figures),
        "means": wording.means(figures),
    }


def _success_by_queries(figures: BlackBox) -> Markup:
    def draw(axes: Axes) -> None:
        curves = {sees: each.by_queries for sees, each in wording.outsiders(figures).items() if each.by_queries}
        for sees, points in curves.items():
            rates, intervals = [p.success.rate for p in points], [p.success.interval for p in points]
            line(axes, [point.queries for point in points], rates, intervals, RED if sees == "scores" else BLUE)
            axes.lines[-1].set_label(sees)
        if (beside := figures.beside_white_box) and beside.attacked:
            axes.axhline(beside.white_box / beside.attacked, color=GREY, linestyle=":", label="white-box")
        ticks = [point.queries for point in max(curves.values(), key=len)]
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"{queries:,}" for queries in ticks])
        axes.minorticks_off()
        axes.set_xlabel("queries per image")
        axes.legend(loc="best", labelcolor=GREY)

    return chart("queries", (5.2, 3.1), draw)
