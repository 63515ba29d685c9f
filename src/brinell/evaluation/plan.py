"""The pieces of work that make a run. Each depends only on the settings and its own images."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from brinell.core.batch import Batch, derive_seed, shards
from brinell.data.image_set import ImageSet
from brinell.evaluation import stages
from brinell.evaluation.setup import Setup
from brinell.models.isolation import seed_model
from brinell.progress import OnShare
from brinell.store.records import Piece


@dataclass(frozen=True)
class Task:
    stage: str
    dataset: str
    """Empty for the test set, else the name of a set of unknown inputs."""
    shard: int
    positions: range


def datasets(setup: Setup) -> dict[str, ImageSet]:
    return {"": setup.test} | setup.ood


def plan(setup: Setup) -> list[Task]:
    """Tasks on the same shard are next to each other, so that it is read once."""
    tests = [test for test in ("adversarial", "natural") if test in setup.config.only]
    return [
        Task(stage, name, shard, positions)
        for name, images in datasets(setup).items()
        for shard, positions in enumerate(shards(len(images), math.prod(setup.record.input)))
        for stage in ([f"unknown inputs: {name}"] if name else ["clean", *tests])
    ]


def perform(
    setup: Setup, task: Task, batch: Batch, digests: Mapping[str, Sequence[bytes]], on_progress: OnShare
) -> Piece:
    model, piece = setup.prepared.model, Piece(task.stage, task.shard)
    seed = derive_seed(setup.config.seed, task.stage, task.shard)
    seed_model(model.device, seed)
    batch = Batch(batch.ids, batch.images.to(model.device), batch.labels.to(model.device))
    passes, started = model.passes, time.perf_counter()
    if task.stage == "adversarial":
        stages.attack(setup, batch, seed, piece, on_progress)
    elif task.stage == "natural":
        stages.sweep(setup, batch, seed, piece, on_progress)
    else:
        stages.answer(setup, batch, datasets(setup)[task.dataset], task.dataset, digests[task.dataset], piece)
    piece.passes, piece.seconds = model.passes - passes, time.perf_counter() - started
    return piece
