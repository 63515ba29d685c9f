"""This part's keys in summary.json."""

from brinell.analysis.layout import Record


class ServedFigures(Record):
    pass
