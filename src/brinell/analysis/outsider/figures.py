"""Compute this part of the summary."""

from brinell.analysis.outsider.layout import OutsiderFigures
from brinell.analysis.summary import Adversarial
from brinell.store.run import Run


def outsider_figures(run: Run, adversarial: Adversarial | None) -> OutsiderFigures:
    return OutsiderFigures()


def outsider_doubts(figures: OutsiderFigures) -> list[str]:
    """The reasons why the run is inconclusive."""
    return []
