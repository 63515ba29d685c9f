"""This part's keys in summary.json."""

from brinell.analysis.layout import Record
from brinell.store.served_records import Sent, ServedRecord


class Served(Record, ServedRecord):
    sent: Sent | None
    """Null if the run was stopped between its last query and its report."""


class ServedFigures(Record):
    served: Served | None = None
    """Only for a model behind a URL."""
