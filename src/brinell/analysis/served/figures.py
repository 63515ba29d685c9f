"""Compute this part of the summary."""

from brinell.analysis.served.layout import Served, ServedFigures
from brinell.store.run import Run
from brinell.store.served_records import SENT, Sent


def served_figures(run: Run) -> ServedFigures:
    if run.header.served is None:
        return ServedFigures()
    stored = run.blobs.get(SENT, {}).get(0)
    sent = Sent.model_validate_json(stored) if stored else None
    return ServedFigures(served=Served(**dict(run.header.served), sent=sent))
