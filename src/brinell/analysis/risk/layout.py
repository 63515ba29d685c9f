"""The keys of summary.json about costs and the verdict."""

from brinell.analysis.layout import Record


class RiskFigures(Record):
    pass
