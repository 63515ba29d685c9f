"""Charts of unknown inputs."""

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from brinell.analysis.unknown.scores import scores_of
from brinell.report.charts import BLUE, GREY, RED, chart
from brinell.report.unknown.wording import title
from brinell.store.run import Run
from brinell.store.unknown_records import SOFTMAX


def trade_off_chart(run: Run, name: str, recommended: str | None) -> Markup:
    """What each share of good inputs turned away would catch of one unknown set."""

    def draw(axes: Axes) -> None:
        for detector, colour in ({SOFTMAX: RED} | {recommended or SOFTMAX: BLUE}).items():
            known, unknown = np.sort(scores_of(run, detector)), np.sort(scores_of(run, detector, name))
            thresholds = np.quantile(known, np.linspace(1, 0, 201), method="inverted_cdf")
            above = (1 - np.searchsorted(each, thresholds, "right") / len(each) for each in (known, unknown))
            axes.plot(*(np.r_[0, shares, 1] for shares in above), color=colour, linewidth=2, label=title(detector))
        axes.axvline(run.header.reject, color=GREY, linestyle=":")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel("good inputs turned away")
        axes.legend(loc="lower right", labelcolor=GREY)

    return chart(f"unknown-{[*run.ood].index(name)}", (5.2, 3.1), draw)
