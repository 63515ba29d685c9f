"""Compute what the errors cost, and the verdict."""

from brinell.analysis.risk.layout import RiskFigures
from brinell.analysis.summary import Measured
from brinell.store.run import Run


def risk_figures(run: Run, measured: Measured) -> RiskFigures:
    return RiskFigures()
