"""Charts of bad photos."""

from markupsafe import Markup
from matplotlib.axes import Axes

from brinell.analysis.natural.layout import Sweep
from brinell.report.charts import BLUE, RED, chart, line
from brinell.report.natural.wording import strength_text


def sweep_chart(kind: str, sweep: Sweep) -> Markup:
    def draw(axes: Axes) -> None:
        strengths = [point.strength for point in sweep.curve]
        line(axes, strengths, [p.accuracy for p in sweep.curve], [p.interval for p in sweep.curve], BLUE)
        ticks = strengths[:: 2 if len(strengths) > 7 else 3]
        axes.set_xticks(ticks, [strength_text(kind, tick).removeprefix("quality ") for tick in ticks])
        axes.set_xlabel("quality" if kind == "jpeg" else sweep.unit)
        for knee in {*sweep.knees.values()}:
            if knee is not None:
                axes.axvline(knee, color=RED, linestyle="--", linewidth=1)
                axes.annotate("knee", (knee, 0.03), (4, 0), textcoords="offset points", color=RED)

    return chart(kind, (3.4, 2.4), draw)
