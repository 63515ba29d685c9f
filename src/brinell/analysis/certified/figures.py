"""Compute this part of the summary."""

from brinell.analysis.certified.layout import CertifiedFigures
from brinell.analysis.summary import Adversarial
from brinell.store.run import Run


def certified_figures(run: Run, adversarial: Adversarial | None) -> CertifiedFigures:
    return CertifiedFigures()


def certified_doubts(figures: CertifiedFigures) -> list[str]:
    """The reasons why the run is inconclusive."""
    return []
