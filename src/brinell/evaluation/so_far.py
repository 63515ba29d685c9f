"""What a run has found when a round of its tasks begins."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    def nothing(cls) -> "SoFar":
        return cls({}, [], masked=False, audit_found=False)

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

    def about(self, positions: Sequence[int]) -> "SoFar":
        """Without the rows of other images, which a task does not read."""
        return replace(self, attacked={at: self.attacked[at] for at in positions if at in self.attacked})

    def to_json(self) -> bytes:
        return json.dumps(vars(self) | {"attacked": [*self.attacked.values()]}).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "SoFar":
        fields = json.loads(text)
        return cls(**fields | {"attacked": {row[0]: Attacked(*row) for row in fields["attacked"]}})
