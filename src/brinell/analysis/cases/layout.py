"""This part's keys in summary.json."""

from brinell.analysis.layout import Record
from brinell.store.case_records import CaseNotes


class CaseCounts(Record, CaseNotes):
    """How the library's earlier cases fared on this model, and what became of this run's failures."""


class CaseFigures(Record):
    cases: CaseCounts | None
