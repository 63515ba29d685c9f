"""Charts of unknown inputs."""

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy import special

from brinell.report.charts import BLUE, GREY, RED, chart
from brinell.store.run import Array


def confidence_chart(index: int, known: Array, unknown: Array, threshold: float) -> Markup:
    def draw(axes: Axes) -> None:
        levels = np.linspace(0, 1, 101)
        for log_odds, colour, label in ((known, BLUE, "test images"), (unknown, RED, "unknown inputs")):
            accepted = [(log_odds >= level).mean() for level in special.logit(levels)]
            axes.plot(levels, accepted, color=colour, linewidth=2, label=label)
        axes.axvline(threshold, color=GREY, linestyle=":")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel("confidence required")
        axes.legend(loc="best", labelcolor=GREY)

    return chart(f"unknown-{index}", (5.2, 3.1), draw)
