"""Charts of the costly errors and of the classes."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from brinell.analysis.risk.layout import ClassFigures, ViewName
from brinell.analysis.summary import Summary
from brinell.errors import printable
from brinell.report.charts import BLUE, GREY, RED, chart, eps_axis, line
from brinell.report.wording import class_title

_LONGEST_NAME = 18
_BARS: dict[ViewName, tuple[str, str]] = {
    "clean": ("untouched", "#aab3c2"),
    "natural": ("bad photos", BLUE),
    "black-box": ("black-box attack", "#ec9a3c"),
    "white-box": ("white-box attack", RED),
}


def severe_chart(summary: Summary) -> Markup:
    def draw(axes: Axes) -> None:
        assert summary.adversarial
        radii, found = eps_axis(axes, summary.adversarial.curve), summary.errors.attack
        shares = [errors.severe for errors in found if errors.severe]
        line(axes, radii, [share.rate for share in shares], [share.interval for share in shares], RED)
        axes.lines[-1].set_label("aiming at them")
        nearest = [(errors.severe_nearest or 0) / summary.clean.total for errors in found]
        axes.plot(radii, nearest, color=GREY, linestyle="--", label="main attack")
        axes.legend(loc="best", labelcolor=GREY)

    return chart("severe", (5.2, 3.1), draw)


def class_chart(classes: Sequence[ClassFigures]) -> Markup:
    def draw(axes: Axes) -> None:
        rows, views = np.arange(len(classes)), [view for view in _BARS if view in classes[0].right]
        height = 0.8 / len(views)
        for index, view in enumerate(views):
            shares, (title, colour) = [found.right[view] / found.total for found in classes], _BARS[view]
            axes.barh(rows - 0.4 + (index + 0.5) * height, shares, height, color=colour, label=title)
        axes.set_yticks(rows, [_short(found.name) for found in classes], parse_math=False)
        axes.set(xlim=(0, 1.02), ylim=(len(classes) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(False)
        axes.grid(True, axis="x")
        axes.figure.legend(loc="outside upper right", ncols=2 if len(views) > 3 else 3, labelcolor=GREY)

    return chart("classes", (5.2, 1 + 0.36 * max(len(classes), 4)), draw, fitted=True)


def _short(name: str) -> str:
    name = printable(class_title(name))
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}\N{HORIZONTAL ELLIPSIS}"
