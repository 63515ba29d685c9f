"""Carry out one task. This is all that a worker does."""

import time

from brinell.core.batch import Batch, derive_seed
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Digests, Task, Work
from brinell.models.isolation import seed_model
from brinell.progress import OnShare
from brinell.store.records import Piece


def perform(setup: Setup, task: Task, batch: Batch, digests: Digests, so_far: SoFar, on_progress: OnShare) -> Piece:
    model, piece = setup.prepared.model, Piece(task.stage, task.shard)
    seed = derive_seed(setup.config.seed, task.stage, task.shard)
    seed_model(model.device, seed)
    batch = Batch(batch.ids, batch.images.to(model.device), batch.labels.to(model.device))
    passes, started = model.passes, time.perf_counter()
    task.perform(Work(setup, task.dataset, batch, digests, seed, piece, on_progress, so_far))
    piece.passes, piece.seconds = model.passes - passes, time.perf_counter() - started
    return piece
