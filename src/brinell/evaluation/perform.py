"""Carry out one task. This is all that a worker does."""

import time

from brinell.core.batch import Batch, derive_seed
from brinell.core.memory import halved, out_of_memory, reusing_memory
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Digests, Task, Work
from brinell.models.isolation import seed_model
from brinell.progress import OnShare
from brinell.store.records import Piece


@reusing_memory()
def perform(setup: Setup, task: Task, batch: Batch, digests: Digests, so_far: SoFar, on_progress: OnShare) -> Piece:
    """The piece does not depend on what this process did before, and the model is left as it was found."""
    model, seed = setup.prepared.model, derive_seed(setup.config.seed, task.stage, task.shard)
    batch = Batch(batch.ids, batch.images.to(model.device), batch.labels.to(model.device))
    usual, started = model.batch_size, time.perf_counter()
    try:
        while True:
            for reset in model.resets:
                reset()
            seed_model(model.device, seed)
            piece, passes, size = Piece(task.stage, task.shard), model.passes, model.batch_size
            try:
                task.perform(Work(setup, task.dataset, batch, digests, seed, piece, on_progress, so_far))
                break
            except Exception as error:
                # Model splits its own batches. A plug-in or a watched layer has to start again with smaller ones.
                if out_of_memory(error):
                    model.batch_size = halved(model.batch_size, error)
                elif model.batch_size == size:
                    raise
    finally:
        model.batch_size = usual
    piece.passes, piece.seconds = model.passes - passes, time.perf_counter() - started
    return piece
