"""manifest.csv: the case library for people and other programs. Brinell never reads it."""

from collections import defaultdict
from collections.abc import Sequence

from brinell.store.case_records import ADVERSARIAL, Named
from brinell.store.library import Entry, Library
from brinell.store.writing import csv_bytes, replace_file

TABLE_NAME = "manifest.csv"
_EXTREMES = 10
_COLUMNS = (
    *("file", "clean_file", "image", "label", "prediction"),
    *("test", "strength", "criterion", "norm", "distance", "eps"),
    *("unrounded_distance", "extreme", "last_replay", "model", "model_sha256", "added"),
)


def named(entry: Entry) -> Named:
    case, origin = entry.case, entry.origin
    return Named(
        file=case.file,
        image=case.image,
        test=f"{case.test}, {case.strength}" if case.strength else case.test,
        label=origin.class_name(case.label),
        prediction=origin.class_name(case.prediction),
        norm=case.norm,
        distance=case.distance,
    )


def extremes(entries: Sequence[Entry], most: int) -> tuple[list[Entry], list[Entry]]:
    """The attacks with the smallest change and those with the largest, each from its own end."""
    attacks = [entry for entry in entries if entry.case.test == ADVERSARIAL]
    attacks.sort(key=lambda entry: (entry.case.difficulty, entry.case.id))
    hardest = min(most, len(attacks) // 2)
    return attacks[: min(most, len(attacks) - hardest)], attacks[::-1][:hardest]


def write_table(library: Library) -> None:
    # While locked, so that the last table to be written has the last cases.
    with library.locked():
        entries = library.entries()
        marks = _marks(entries)
        rows = (_row(entry, marks.get(entry.number)) for entry in entries)
        replace_file(library.folder / TABLE_NAME, csv_bytes([_COLUMNS, *rows]))


def _marks(entries: Sequence[Entry]) -> dict[int, str]:
    comparable = defaultdict(list)
    for entry in entries:
        comparable[entry.origin.sha256, entry.case.norm].append(entry)
    return {
        entry.number: mark
        for group in comparable.values()
        for mark, end in zip(("easiest", "hardest"), extremes(group, _EXTREMES), strict=True)
        for entry in end
    }


def _row(entry: Entry, mark: str | None) -> list[object]:
    case, origin = entry.case, entry.origin
    return [
        *(case.file, case.clean_file, case.image, origin.class_name(case.label), origin.class_name(case.prediction)),
        *(case.test, case.strength, origin.criterion(case), case.norm, case.distance, case.eps),
        *(case.unrounded_distance, mark, entry.status, origin.model, origin.sha256, origin.date),
    ]
