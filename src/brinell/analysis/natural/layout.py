"""The keys of summary.json about bad photos."""

from typing import Literal

from brinell.analysis.layout import Accuracy, Record


class SweepPoint(Accuracy):
    strength: float


class Sweep(Record):
    title: str
    unit: str
    curve: list[SweepPoint]
    knee: float | None
    """The last strength before accuracy falls sharply; null for none in range."""
    knees: dict[Literal["down", "up"], float | None]
    """The knee in each direction that the sweep runs. `knee` is the one nearest to 0."""


class NaturalFigures(Record):
    natural: dict[str, Sweep]
