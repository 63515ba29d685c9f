"""Compute this part of the summary."""

from brinell.analysis.served.layout import ServedFigures
from brinell.store.run import Run


def served_figures(run: Run) -> ServedFigures:
    return ServedFigures()


def served_doubts(figures: ServedFigures) -> list[str]:
    """The reasons why the run is inconclusive."""
    return []
