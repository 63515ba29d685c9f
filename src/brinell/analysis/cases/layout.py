"""This part's keys in summary.json."""

from brinell.analysis.layout import Record


class CaseCounts(Record):
    regressed: int
    """Cases of the library that had been fixed, and that fail again on this model."""


class CaseFigures(Record):
    cases: CaseCounts | None
