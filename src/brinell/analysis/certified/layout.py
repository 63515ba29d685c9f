"""This part's keys in summary.json."""

from brinell.analysis.layout import Record


class CertifiedFigures(Record):
    pass
