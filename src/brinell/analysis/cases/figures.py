"""Compute this part of the summary."""

from brinell.analysis.cases.layout import CaseFigures
from brinell.store.run import Run


def case_figures(run: Run) -> CaseFigures:
    return CaseFigures(cases=None)


def case_doubts(figures: CaseFigures) -> list[str]:
    """The reasons why the run is inconclusive."""
    return []
