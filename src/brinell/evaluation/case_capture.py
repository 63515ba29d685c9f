"""Put a stage's failures into its piece as PNG files, for the case library."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from brinell.attacks.eight_bit import EightBit
from brinell.core.batch import shards, to_bytes, to_eight_bit
from brinell.core.goal import Goal
from brinell.core.model import Model
from brinell.core.norms import NORMS
from brinell.core.search import Search
from brinell.corruptions.recipe import Recipe
from brinell.eps import NormName, within
from brinell.evaluation.case_verdicts import as_images, fools
from brinell.evaluation.task import Work
from brinell.store.case_files import Pixels, encode, ends_first
from brinell.store.case_records import (
    ADVERSARIAL,
    CASE_BLOBS,
    CLEAN_BLOB,
    FAILURE_BLOB,
    NO_FILE,
    NO_ROOM,
    Failure,
    Find,
)
from brinell.store.records import Blob


class Step(NamedTuple):
    """One strength of a kind of bad photo."""

    text: str
    recipe: Recipe
    answers: Tensor


class _Confirmed(NamedTuple):
    """It is encoded only if there is room for it."""

    failure: Failure
    pixels: Pixels


@contextmanager
def aside(model: Model) -> Iterator[None]:
    """What is done for the library leaves no trace in the run's other results."""
    passes, python_state, numpy_state = model.passes, random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        yield
    model.passes = passes
    random.setstate(python_state)
    np.random.set_state(numpy_state)  # noqa: NPY002 - the model may use it


def capture_attacks(work: Work, search: Search, files: EightBit, rows: Sequence[int], finder: str = "") -> None:
    """The failures of `rows` replace those that the same `finder` made of these images before."""
    goal, radii = search.goal, search.radii[1:].tolist()
    distances, unrounded = files.distance.tolist(), search.distance.tolist()
    facts = {
        row: {
            "test": ADVERSARIAL,
            "eps": next(eps for eps in radii if within(distances[row], eps)),
            "unrounded_distance": unrounded[row],
            "wanted": goal.wanted[row].nonzero()[:, 0].tolist() if goal.aimed else (),
            "confidence": goal.confidence,
        }
        for row in rows
        if math.isfinite(distances[row])
    }
    with aside(work.setup.prepared.model):
        finds = _confirm(work, goal, work.setup.config.norm, files.points, facts)
    _store(work, f"{ADVERSARIAL} {finder}".strip(), rows, finds)


def capture_bad_photos(
    work: Work,
    kinds: Mapping[tuple[str, str], Sequence[Step]],
    clean_answers: Tensor,
    spoil: Callable[[Recipe], Tensor],
) -> None:
    """Each image's mildest failure of each kind. A key is a kind's name and its series, with the mildest step first."""
    model, labels = work.setup.prepared.model, work.batch.labels
    goal, right = Goal.untargeted(labels, model.class_count), clean_answers == labels
    with aside(model):
        # The sweep's own verdict on a clean image is one draw, or is not about its file.
        if model.draws > 1 or not torch.equal(to_eight_bit(work.batch.images), work.batch.images):
            usable = ~fools(model, goal, to_eight_bit(work.batch.images))[0]
        else:
            usable = right
        for turn, ((name, series), steps) in enumerate(kinds.items(), 1):
            finds: dict[int, _Confirmed] = {}
            failed = torch.zeros_like(right)
            for step in steps:
                wrong = right & (step.answers != labels)
                failed |= wrong
                if rows := [row for row in (wrong & usable).nonzero()[:, 0].tolist() if row not in finds]:
                    facts = {row: {"test": name, "strength": step.text} for row in rows}
                    finds |= _confirm(work, goal, "l2", spoil(step.recipe), facts)
            _store(work, f"{series} {name}", failed.nonzero()[:, 0].tolist(), finds, turn / len(kinds))


def _confirm(
    work: Work, goal: Goal, norm: NormName, images: Tensor, facts: dict[int, dict[str, Any]]
) -> dict[int, _Confirmed]:
    """Round the rows that have `facts` to 8 bits, and keep those that then fool the deployed model."""
    if not facts:
        return {}
    model, index = work.setup.prepared.model, work.batch.labels.new_tensor([*facts])
    pixels = {row: to_bytes(images[row]) for row in facts}
    saved = as_images([*pixels.values()], model)
    fooled, answers = fools(model, goal[index], saved, clearly=True)
    distances = NORMS[norm].size(((saved * 255).round() - (work.batch.images[index] * 255).round()).double()) / 255
    columns = (index, fooled & (distances > 0), distances, work.batch.labels[index], answers)
    return {
        row: _Confirmed(
            Failure(norm=norm, distance=distance, label=label, prediction=answer, **facts[row]), pixels[row]
        )
        for row, kept, distance, label, answer in zip(*(column.tolist() for column in columns), strict=True)
        if kept
    }


def _store(work: Work, finder: str, rows: Sequence[int], finds: dict[int, _Confirmed], up_to: float = 1) -> None:
    """A piece has room for its shard's share of the size limit, so that the run's store is bounded too.

    These finds may fill that room `up_to` this part of it.
    """
    setup, piece, ids = work.setup, work.piece, work.batch.ids
    blobs = [row for row in piece.rows if isinstance(row, Blob) and row.name.startswith(CASE_BLOBS)]
    has_clean = {blob.position for blob in blobs if blob.name == CLEAN_BLOB}
    room = up_to * setup.config.case_bytes / len(shards(len(setup.test), math.prod(setup.record.input)))
    room -= sum(len(blob.content) for blob in blobs)
    contents = {row: NO_ROOM if row in finds else NO_FILE for row in rows}
    for row in ends_first(sorted(finds, key=lambda row: finds[row].failure.difficulty)):
        if room <= 0:
            break
        contents[row] = Find(finds[row].failure, encode(finds[row].pixels)).pack()
        room -= len(contents[row])
        if ids[row] not in has_clean:
            piece.rows.append(clean := Blob(CLEAN_BLOB, ids[row], encode(to_bytes(work.batch.images[row]))))
            room -= len(clean.content)
    piece.rows += [Blob(FAILURE_BLOB + finder, ids[row], content) for row, content in contents.items()]
