"""What a run has found when a round of its tasks begins."""

from dataclasses import dataclass

from brinell.core.norms import NORMS
from brinell.core.search import searched_radii
from brinell.eps import within
from brinell.evaluation.setup import Setup
from brinell.store import records
from brinell.store.database import Store
from brinell.store.records import Attacked, Measure


@dataclass(frozen=True)
class SoFar:
    attacked: dict[int, Attacked]
    """By position."""
    survivors: list[int]
    """The attacked images that survive some radius."""
    masked: bool
    audit_found: bool

    @classmethod
    def read(cls, setup: Setup, store: Store) -> "SoFar":
        attacked, pieces = {row.position: row for row in store.rows(Attacked)}, store.pieces()
        left_out = {row.position for row in store.rows(Measure, name=records.COUNTS) if not row.value}
        radii = searched_radii(setup.prepared.model, NORMS[setup.config.norm], setup.config.eps)[1:]
        survivors = [
            position
            for position, row in attacked.items()
            if radii and position not in left_out and not within(row.distance, radii[0])
        ]
        masked = any(notes.findings for notes in records.search_notes(pieces))
        return cls(attacked, survivors, masked, any(sum(notes.found.values()) for notes in records.audit_notes(pieces)))
