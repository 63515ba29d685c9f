"""Do a run's tasks one after another in this process."""

import itertools
import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial

from brinell.evaluation.perform import perform
from brinell.evaluation.plan import rounds
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Digests, Task
from brinell.progress import OnProgress
from brinell.store.database import Store
from brinell.store.records import Piece

log = logging.getLogger(__name__)


def read_digests(setup: Setup, on_progress: OnProgress) -> dict[str, list[bytes]]:
    sets = setup.datasets
    total, done = sum(map(len, sets.values())), itertools.count(1)
    digests: dict[str, list[bytes]] = {name: [] for name in sets}
    for name, images in sets.items():
        for digest in images.digests():
            digests[name].append(digest)
            on_progress("reading", next(done), total)
    return digests


def run_rounds(setup: Setup, digests: Digests, store: Store, on_progress: OnProgress) -> None:
    """Do the tasks that the store lacks."""
    for plan in rounds(setup):
        so_far, stored = SoFar.read(setup, store), {(piece.stage, piece.shard) for piece in store.pieces()}
        tasks = plan(setup, so_far)
        progress = _Progress(tasks, on_progress)
        for (dataset, positions), same_images in itertools.groupby(tasks, lambda task: (task.dataset, task.positions)):
            batch = None
            for task in same_images:
                if (task.stage, task.shard) in stored:
                    pass
                elif positions:
                    batch = batch or setup.datasets[dataset].batch(positions)
                    store.add(piece := perform(setup, task, batch, digests, so_far, partial(progress.report, task)))
                    log.info(
                        "%s, %d images from %d: %d passes in %.1f s %s",
                        *(task.stage, len(positions), positions[0], piece.passes, piece.seconds, piece.details or ""),
                    )
                else:
                    store.add(Piece(task.stage, task.shard))
                progress.finish(task)


class _Progress:
    """Counts the images of each stage that has any."""

    def __init__(self, tasks: Sequence[Task], on_progress: OnProgress) -> None:
        self._on_progress, self._done, self._totals = on_progress, Counter[str](), Counter[str]()
        for task in tasks:
            self._totals[task.stage] += len(task.positions)
        for stage, total in (+self._totals).items():
            on_progress(stage, 0, total)

    def report(self, task: Task, share: float) -> None:
        if task.positions:
            self._on_progress(
                task.stage, self._done[task.stage] + share * len(task.positions), self._totals[task.stage]
            )

    def finish(self, task: Task) -> None:
        self.report(task, 1)
        self._done[task.stage] += len(task.positions)
