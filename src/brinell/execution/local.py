"""Do a run's tasks one after another in this process."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from functools import partial

from brinell.evaluation.plan import Task, datasets, perform
from brinell.evaluation.setup import Setup
from brinell.progress import OnProgress
from brinell.store.database import Store

log = logging.getLogger(__name__)


def read_digests(setup: Setup, on_progress: OnProgress) -> dict[str, list[bytes]]:
    sets = datasets(setup)
    total, done = sum(map(len, sets.values())), itertools.count(1)
    digests: dict[str, list[bytes]] = {name: [] for name in sets}
    for name, images in sets.items():
        for digest in images.digests():
            digests[name].append(digest)
            on_progress("reading", next(done), total)
    return digests


def run_tasks(
    setup: Setup, tasks: Sequence[Task], digests: Mapping[str, Sequence[bytes]], store: Store, on_progress: OnProgress
) -> None:
    """Do the tasks that the store lacks."""
    sets = datasets(setup)
    stored = {(piece.stage, piece.shard) for piece in store.pieces()}

    def report(task: Task, share: float) -> None:
        on_progress(task.stage, task.positions.start + share * len(task.positions), len(sets[task.dataset]))

    for task in tasks:
        if task.shard == 0:
            report(task, 0)
    for (dataset, positions), shard_tasks in itertools.groupby(tasks, lambda task: (task.dataset, task.positions)):
        batch = None
        for task in shard_tasks:
            if (task.stage, task.shard) not in stored:
                batch = batch or sets[dataset].batch(positions)
                piece = perform(setup, task, batch, digests, partial(report, task))
                store.add(piece)
                log.info(
                    "%s, images %d to %d: %d passes in %.1f s %s",
                    *(task.stage, positions[0], positions[-1], piece.passes, piece.seconds, piece.details or ""),
                )
            report(task, 1)
