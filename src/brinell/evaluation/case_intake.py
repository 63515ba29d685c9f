"""Move the failures that a run has stored into its case library."""

import itertools
from collections.abc import Iterator

from brinell.evaluation.setup import Setup
from brinell.progress import OnProgress
from brinell.store.case_files import decode, ends_first, pixel_hash
from brinell.store.case_records import (
    ADVERSARIAL,
    CLEAN_BLOB,
    CLEARLY,
    FAILURE_BLOB,
    NO_FILE,
    NO_ROOM,
    Case,
    Find,
    Intake,
)
from brinell.store.database import Store
from brinell.store.library import ENTRY_BYTES, Entry, Library, Visit
from brinell.store.records import Blob

# Cases to a transaction: other runs get their turn in between.
_AT_ONCE = 500


def take_in(setup: Setup, store: Store, library: Library, visit: Visit, on_progress: OnProgress) -> Intake:
    """Doing this again changes nothing, and gives the same counts."""
    intake = _Intake(setup, store, library, visit)
    order, counted_at = intake.most_wanted_first(), None
    for start in range(0, len(order), _AT_ONCE):
        with library.locked():
            # Adding up the size takes as long as the library is large.
            if (changes := library.others_changes()) != counted_at:
                intake.room, counted_at = setup.config.case_bytes - library.size(), changes
            for name, position in order[start : start + _AT_ONCE]:
                intake.offer(name, position)
        on_progress("saving cases", min(start + _AT_ONCE, len(order)), len(order))
    return intake.counts


class _Intake:
    def __init__(self, setup: Setup, store: Store, library: Library, visit: Visit) -> None:
        self.counts, self.room = Intake(), 0
        self._setup, self._store, self._library, self._visit = setup, store, library, visit
        self._seen: set[str] = set()
        self._clean_ids: dict[int, str] = {}

    def most_wanted_first(self) -> list[tuple[str, int]]:
        """Attacks before bad photos, whose kinds take turns."""
        names = [name for name in self._store.distinct(Blob, "name") if name.startswith(FAILURE_BLOB)]
        attacks = [name for name in names if name.startswith(FAILURE_BLOB + ADVERSARIAL)]
        order: list[tuple[str, int]] = []
        for group in (attacks, [name for name in names if name not in attacks]):
            queues = [[(name, at) for _, at in ends_first(sorted(self._difficulties(name)))] for name in group]
            order += filter(None, itertools.chain(*itertools.zip_longest(*queues)))
        return order

    def _difficulties(self, name: str) -> Iterator[tuple[float, int]]:
        """The failures that came without a picture are only counted."""
        for blob in self._store.stream(Blob, name=name):
            if blob.content == NO_FILE:
                self.counts.not_as_file += 1
            elif blob.content == NO_ROOM:
                self.counts.over_limit += 1
            else:
                yield Find.unpack(blob.content).failure.difficulty, blob.position

    def _blob(self, name: str, position: int) -> bytes:
        content: bytes = self._store.rows(Blob, name=name, position=position)[0].content
        return content

    def offer(self, name: str, position: int) -> None:
        find, clean = Find.unpack(self._blob(name, position)), self._blob(CLEAN_BLOB, position)
        if position not in self._clean_ids:
            self._clean_ids[position] = pixel_hash(decode(clean))
        id_, image = pixel_hash(decode(find.png)), self._setup.test.name(position)
        case = Case(id=id_, clean=self._clean_ids[position], image=image, **dict(find.failure))
        self._admit(case, find.png, clean)

    def _admit(self, case: Case, png: bytes, clean: bytes) -> None:
        library, visit, counts = self._library, self._visit, self.counts
        same, kin = library.entry(case.id), library.entries_of(case.clean)
        size = len(png) + ENTRY_BYTES + (0 if kin else len(clean))
        if same:
            # This mends files that were lost or damaged.
            library.write(case.file, png, visit.origin.shape)
            if kin:
                library.write(case.clean_file, clean, visit.origin.shape)
            ours = same.run == visit.run and case.id not in self._seen
            counts.added += ours
            counts.duplicates += not ours
        elif any(self._covers(entry, case) for entry in kin):
            counts.duplicates += 1
        elif size > self.room:
            counts.over_limit += 1
        else:
            library.add(visit, case, png, clean)
            self.room -= size
            counts.added += 1
        self._seen.add(case.id)

    def _covers(self, entry: Entry, case: Case) -> bool:
        """Another seed gives other pixels for what is the same failure."""
        kind = {"test", "norm", "label", "wanted", "confidence"}
        same_strength = bool(case.strength) and entry.case.strength == case.strength
        return (
            entry.origin.sha256 == self._visit.origin.sha256
            and (same_strength or entry.case.distance <= case.distance * CLEARLY)
            and entry.case.model_dump(include=kind) == case.model_dump(include=kind)
        )
