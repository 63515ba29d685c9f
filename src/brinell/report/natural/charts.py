"""Charts of bad photos."""

import re

from markupsafe import Markup
from matplotlib.axes import Axes

from brinell.analysis.natural.layout import Sweep, SweepPoint
from brinell.report.charts import BLUE, GREY, RED, chart, line

# The least distance between two ticks, as a share of the axis.
_TICK_GAP = 0.17
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]\d+)?[%°]?")


def sweep_chart(kind: str, sweep: Sweep, floor: float | None) -> Markup:
    def draw(axes: Axes) -> None:
        curve = sweep.curve
        line(axes, [p.strength for p in curve], [p.accuracy for p in curve], [p.interval for p in curve], BLUE)
        ticks = _ticks(curve)
        axes.set_xticks([tick.strength for tick in ticks], [_tick_text(tick) for tick in ticks])
        if floor:
            axes.axhline(floor, color=GREY, linestyle=":", linewidth=1.2)
        for way, knee in sweep.knees.items():
            found, end = sweep.knee_ranges[way], curve[-1 if way == "up" else 0].strength
            if knee is None:
                continue
            axes.axvline(knee, color=RED, linestyle="--", linewidth=1)
            axes.annotate("knee", (knee, 0.06), (4, 0), textcoords="offset points", color=RED)
            if found.earliest is not None:
                latest = end if found.latest is None else found.latest
                axes.axvspan(found.earliest, latest, ymax=0.03, color=RED, alpha=0.45, linewidth=0)

    return chart(f"natural {kind}", (3.4, 2.1), draw)


def _ticks(curve: list[SweepPoint]) -> list[SweepPoint]:
    """Clean first, then from the ends inwards, as many as have room."""
    ticks: list[SweepPoint] = []
    gap = _TICK_GAP * (curve[-1].strength - curve[0].strength)
    for point in sorted(curve, key=lambda point: (point.strength != 0, -abs(point.strength))):
        if all(abs(point.strength - tick.strength) >= gap for tick in ticks):
            ticks.append(point)
    return ticks


def _tick_text(point: SweepPoint) -> str:
    number = _NUMBER.search(point.text)
    return number[0] if number else "clean"
