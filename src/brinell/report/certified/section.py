"""What this part's template needs."""

from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes

from brinell.analysis.certified.layout import Certified, SmoothedAccuracy
from brinell.analysis.summary import Adversarial, Summary
from brinell.report.certified import wording
from brinell.report.charts import BLUE, GREY, chart, eps_axis, line

_GREEN, _AMBER = "#14703a", "#e0a030"
_INCHES = (6.4, 3.3)


def certified_section(summary: Summary) -> dict[str, Any]:
    bounds, attack = summary.certified, summary.adversarial
    section: dict[str, Any] = {"sentences": wording.sentences(summary)}
    if bounds and bounds.proved_by and attack:
        section["chart"], section["stages"] = _band(bounds, attack), wording.stages(bounds)
        section["rows"] = [*zip(bounds.curve, attack.curve, strict=True)]
    if summary.smoothed:
        section["chart"] = _by_radius(summary.smoothed, summary.clean.accuracy)
    return section


def _band(bounds: Certified, attack: Adversarial) -> Markup:
    def draw(axes: Axes) -> None:
        radii = eps_axis(axes, attack.curve)
        least, most = ([point.accuracy for point in curve] for curve in (bounds.curve, attack.curve))
        axes.fill_between(radii, least, most, color=_AMBER, alpha=0.3, linewidth=0, label="the truth lies here")
        axes.vlines(radii, least, most, color=_AMBER, linewidth=2)
        for values, colour, label in ((most, BLUE, "at most: attacked"), (least, _GREEN, "at least: certified")):
            axes.plot(radii, values, color=colour, marker="o", markersize=4, linewidth=2, clip_on=False, label=label)
        axes.legend(loc="best", labelcolor=GREY)

    return chart("band", _INCHES, draw)


def _by_radius(smoothed: SmoothedAccuracy, clean: float) -> Markup:
    def draw(axes: Axes) -> None:
        curve = smoothed.curve
        line(axes, [p.eps for p in curve], [p.accuracy for p in curve], [p.interval for p in curve], _GREEN)
        axes.axhline(clean, color=GREY, linestyle=":", label="clean, without smoothing")
        axes.set_xlabel("L2 radius")
        axes.legend(loc="best", labelcolor=GREY)

    return chart("smoothed", _INCHES, draw)
