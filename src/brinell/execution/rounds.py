"""Do the tasks that the store lacks, round by round, here or on workers. Only this process reads data and stores."""

import itertools
import logging
from collections import Counter, deque
from dataclasses import dataclass
from functools import cached_property, partial

from brinell.core.batch import Batch
from brinell.evaluation.perform import perform
from brinell.evaluation.plan import rounds
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Digests, Task
from brinell.evaluation.unknown_stage import only_answers, reads_other_images
from brinell.execution.crew import Crew, Key, Lost, News
from brinell.execution.package import pack, ship
from brinell.execution.tally import Tally
from brinell.execution.worker import Order
from brinell.progress import OnProgress
from brinell.store.database import Store
from brinell.store.records import Blob, Piece

log = logging.getLogger(__name__)

_ROUND_START = "found before the round"
"""A blob, by the round's number, that is kept while the round is under way."""
_SECONDS_TO_WAIT = 0.5


def read_digests(setup: Setup, on_progress: OnProgress) -> dict[str, list[bytes]]:
    sets = setup.datasets
    total, done = sum(map(len, sets.values())), itertools.count(1)
    digests: dict[str, list[bytes]] = {name: [] for name in sets}
    for name, images in sets.items():
        for digest in images.digests():
            digests[name].append(digest)
            on_progress("reading", next(done), total)
    return digests


def run_rounds(setup: Setup, digests: Digests, store: Store, on_progress: OnProgress, crew: Crew | None = None) -> None:
    tally = Tally(on_progress)
    desk = _Desk(setup, digests, store, tally)
    doer = _Dispatcher(desk, crew) if crew else desk
    for number, plan in enumerate(rounds(setup)):
        kept = store.rows(Blob, name=_ROUND_START, position=number)
        so_far = SoFar.from_json(kept[0].content) if kept else SoFar.read(setup, store) if number else SoFar.nothing()
        tasks, stored = plan(setup, so_far), {(piece.stage, piece.shard) for piece in store.pieces()}
        tally.announce(tasks, stored)
        lacking = [task for task in tasks if (task.stage, task.shard) not in stored]
        store.add(*(Piece(task.stage, task.shard) for task in lacking if not task.positions))
        jobs = [_Job(task, so_far.about(task.positions)) for task in lacking if task.positions]
        if number and len(jobs) > 1 and not kept:
            # The round's rows replace earlier ones, and after a resume its other tasks must still see those.
            store.keep(Blob(_ROUND_START, number, so_far.to_json()))
        doer.do_round(jobs)
        store.drop(_ROUND_START, number)
    if isinstance(doer, _Dispatcher):
        doer.do_the_rest()


@dataclass(eq=False)
class _Job:
    task: Task
    so_far: SoFar

    @property
    def key(self) -> Key:
        return self.task.stage, self.task.shard

    @property
    def can_wait(self) -> bool:
        """Whether no later round reads its rows."""
        return only_answers(self.task) or self.task.stage == "natural"

    def shares_images(self, other: "_Job") -> bool:
        ours, theirs = self.task, other.task
        return ours.dataset == theirs.dataset and not set(ours.positions).isdisjoint(theirs.positions)


class _Desk:
    """What this process does itself."""

    def __init__(self, setup: Setup, digests: Digests, store: Store, tally: Tally) -> None:
        self.setup, self.digests, self.tally, self._store = setup, digests, tally, store
        self._last: tuple[object, Batch] | None = None

    def do_round(self, jobs: list[_Job]) -> None:
        for job in jobs:
            self.store(job.task, self.perform(job))

    def batch(self, task: Task) -> Batch:
        """Neighbouring tasks on the same images share one reading."""
        wanted = task.dataset, task.positions
        if self._last is None or self._last[0] != wanted:
            self._last = None
            self._last = wanted, self.setup.datasets[task.dataset].batch(task.positions)
        return self._last[1]

    def perform(self, job: _Job) -> Piece:
        on_progress = partial(self.tally.advance, job.task)
        return perform(self.setup, job.task, self.batch(job.task), self.digests, job.so_far, on_progress)

    def store(self, task: Task, piece: Piece) -> None:
        self._store.add(piece)
        log.info(
            "%s, %d images from %d: %d passes in %.1f s %s",
            *(task.stage, len(task.positions), task.positions[0], piece.passes, piece.seconds, piece.details or ""),
        )
        self.tally.finish(task)


class _Dispatcher:
    """Gives each worker one task at a time. Tasks that can wait fill the gaps that the rounds leave."""

    def __init__(self, desk: _Desk, crew: Crew) -> None:
        self._desk, self._crew = desk, crew
        self._urgent, self._spare, self._own = deque[_Job](), deque[_Job](), deque[_Job]()
        self._given: dict[Key, _Job] = {}
        self._awaited: dict[_Job, Piece | None] = {}
        """What the next round waits for and the store lacks, in the order of the plan."""

    def do_round(self, jobs: list[_Job]) -> None:
        sizes = Counter(job.task.stage for job in jobs)
        self._awaited = {job: None for job in jobs if not job.can_wait}
        # A stage of one task, such as the audit of small images, is long and cannot be spread, so it starts first.
        self._urgent += sorted(self._awaited, key=lambda job: sizes[job.task.stage] > 1)
        for job in jobs:
            if job.can_wait:
                (self._own if reads_other_images(self._desk.setup, job.task) else self._spare).append(job)
        while self._awaited:
            self._step()

    def do_the_rest(self) -> None:
        while self._spare or self._own or self._given:
            self._step()

    @cached_property
    def _briefed(self) -> Crew:
        """A finished run needs no worker."""
        self._crew.brief(pack(self._desk.setup))
        return self._crew

    def _step(self) -> None:
        while (queue := self._urgent or self._spare) and self._briefed.has_room():
            self._give(queue.popleft())
        if self._own:
            job = self._own.popleft()
            self._finish(job, self._desk.perform(job))
        elif queue:
            self._desk.batch(queue[0].task)  # It is then ready when a worker is.
        if self._given or queue:
            for key, news in self._briefed.news(0 if self._own else _SECONDS_TO_WAIT):
                self._hear(self._given[key], news)

    def _give(self, job: _Job) -> None:
        task, self._given[job.key] = job.task, job
        digests = {position: self._desk.digests[task.dataset][position] for position in task.positions}
        self._crew.give(job.key, ship(Order(task, self._desk.batch(task), digests, job.so_far)))

    def _hear(self, job: _Job, news: News) -> None:
        if isinstance(news, BaseException):
            raise news
        if isinstance(news, Lost):
            log.warning("A worker died during %s, shard %d, which is given out again", *job.key)
            self._urgent.appendleft(self._given.pop(job.key))
        elif isinstance(news, Piece):
            self._finish(self._given.pop(job.key), news)
        else:
            self._desk.tally.advance(job.task, news)

    def _finish(self, job: _Job, piece: Piece) -> None:
        """A later row about an image replaces an earlier one, so pieces on the same images are stored in order."""
        if job not in self._awaited:
            self._desk.store(job.task, piece)
            return
        self._awaited[job] = piece
        earlier: list[_Job] = []
        for each, held in [*self._awaited.items()]:
            if held and not any(map(each.shares_images, earlier)):
                self._desk.store(each.task, held)
                del self._awaited[each]
            else:
                earlier.append(each)
