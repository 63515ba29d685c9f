"""A finished run, read back as arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brinell.errors import InputError
from brinell.store.answers import Answers, read_answers
from brinell.store.case_records import CASE_BLOBS, class_name
from brinell.store.database import Store
from brinell.store.records import EXAMPLES, Attacked, Blob, Corrupted, Header, Measure, Picture, Piece

Array = NDArray[Any]


@dataclass(frozen=True)
class Attacks:
    distances: Array
    distances_8bit: Array
    predictions: Array


@dataclass(frozen=True)
class Run:
    header: Header
    pieces: list[Piece]
    clean: Answers
    attacks: Attacks | None
    measures: dict[str, Array]
    """By name, in the order of the positions that have one. NaN reads as NaN."""
    blobs: dict[str, dict[int, bytes]]
    """By name and position."""
    natural: dict[str, Array]
    """Per corruption, predictions by image and strength."""
    ood: dict[str, Answers]
    pictures: list[Picture]
    """Of the easiest and the hardest failures."""

    def class_name(self, index: int) -> str:
        return class_name(self.header.classes, index)


def read_run(store: Store) -> Run:
    header, pieces = store.header(), store.pieces()
    if header is None or len(pieces) < header.pieces:
        raise InputError("This run is not finished: repeat its brinell evaluate command to resume it.")
    attacked = store.rows(Attacked)
    return Run(
        header,
        pieces,
        read_answers(store, ""),
        Attacks(*(np.array(column) for column in list(zip(*attacked, strict=True))[1:])) if attacked else None,
        _measures(store),
        _blobs(store),
        {
            kind: np.stack([np.frombuffer(row.predictions, "<i4") for row in store.stream(Corrupted, kind=kind)])
            for kind in header.natural
        },
        {name: read_answers(store, name) for name in header.ood},
        _pictures(store, attacked),
    )


def _pictures(store: Store, attacked: list[Attacked]) -> list[Picture]:
    """Each shard has stored its own extremes, which for many photos are gigabytes."""
    ranked = sorted(store.distinct(Picture, "position"), key=lambda at: attacked[at].distance)
    return [store.rows(Picture, position=at)[0] for at in sorted({*ranked[:EXAMPLES], *ranked[-EXAMPLES:]})]


def _measures(store: Store) -> dict[str, Array]:
    return {
        name: np.array([row.value for row in store.stream(Measure, name=name)], dtype=float)
        for name in store.distinct(Measure, "name")
    }


def _blobs(store: Store) -> dict[str, dict[int, bytes]]:
    """Without the pictures for the case library, which no figure needs and which may fill a gigabyte."""
    names = [name for name in store.distinct(Blob, "name") if not name.startswith(CASE_BLOBS)]
    return {name: {row.position: row.content for row in store.stream(Blob, name=name)} for name in names}
