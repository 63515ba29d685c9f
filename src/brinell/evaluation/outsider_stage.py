"""The attacks of an outsider, who can only query the model."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from brinell.attacks.lineup import Outcome
from brinell.attacks.named.black_box import OUTSIDERS
from brinell.attacks.outsider.spending import Spending, spend
from brinell.config.outsider import Access
from brinell.core.batch import shards
from brinell.core.model import Forward
from brinell.core.norms import NORMS
from brinell.core.search import Search, searched_radii
from brinell.eps import headline_eps
from brinell.evaluation.attack_stages import AttackStage
from brinell.evaluation.query_plan import query_plan
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Task, Work, per_shard
from brinell.models.access import seen_with
from brinell.progress import OnShare
from brinell.store.outsider_records import (
    BEFORE_BLACK_BOX,
    BLACK_BOX,
    OutsiderHeader,
    OutsiderMeasures,
    OutsiderNotes,
    SurrogateRecord,
)
from brinell.store.records import SEARCH


def outsider_header(setup: Setup) -> OutsiderHeader:
    plan, access = query_plan(setup), setup.prepared.model.access
    return OutsiderHeader(
        access=access,
        queries=plan.limit,
        outsiders=({access: plan.search} if plan.search else {}) | plan.sampled,
        surrogates=tuple(SurrogateRecord(name=each.name, sha256=each.sha256) for each in plan.surrogates),
    )


def restricted_search_tasks(setup: Setup) -> list[Task]:
    return under_limit(setup, per_shard(setup, SEARCH, _search))


def under_limit(setup: Setup, tasks: list[Task]) -> list[Task]:
    """With restricted access, each search of these tasks keeps to its share of an image's queries."""
    queries = query_plan(setup).search
    return [replace(task, perform=partial(_limited, task.perform, queries)) for task in tasks] if queries else tasks


def sample_tasks(setup: Setup, _so_far: SoFar) -> list[Task]:
    plan = query_plan(setup)
    parts = shards(len(plan.sample), math.prod(setup.record.input)) if plan.sample else []
    perform = partial(_attack_sample, plan.sampled)
    return [
        Task(BLACK_BOX, perform, "", shard, plan.sample[part.start : part.stop]) for shard, part in enumerate(parts)
    ]


def _limited(perform: Callable[[Work], None], queries: int, work: Work) -> None:
    perform(replace(work, setup=replace(work.setup, threat=work.setup.threat.within(queries))))


def _search(work: Work) -> None:
    _OutsiderStage(**vars(work)).search()


def _attack_sample(queries: dict[Access, int], work: Work) -> None:
    _OutsiderStage(**vars(work)).attack_sample(queries)


class _OutsiderStage(AttackStage):
    def attack_sample(self, queries: dict[Access, int]) -> None:
        """Each outsider starts from nothing. What they find beyond the run's own search counts in its curve."""
        threat, found = self.setup.threat, None
        for done, (access, allowed) in enumerate(queries.items()):
            search = self._attack_as(access, allowed, self.seed + done, partial(self._report, done, len(queries)))
            found = found or search
            found.take_over(search)
        assert found is not None
        known = found.radii.new_tensor([self.so_far.attacked[position].distance for position in self.batch.ids])
        self._measure(BEFORE_BLACK_BOX, known)
        # The figure of a named attack must stay that attack's own.
        if threat.auto:
            found.distance = found.distance.where(found.distance < known, torch.inf)
            self._record_failures(found, found.broken().tolist())

    def _attack_as(self, access: Access, queries: int, seed: int, on_progress: OnShare) -> Search:
        """A cheaper copy answers the queries where there is one, and the deployed model confirms the failures."""
        threat, model = self.setup.threat, self.setup.prepared.model

        def asking(forward: Forward) -> Search:
            seen = seen_with(access, model, forward)
            return Search(seen, self.batch.images, self._goal(), NORMS[threat.config.norm], [self._eps], seed)

        search = asking(model.draw)
        draft = asking(model.screen) if model.screens else search
        spending = spend(OUTSIDERS[access], draft, queries, threat.surrogates_for(search), on_progress)
        search.confirm(draft)
        needed = spending.needed.where(search.distance.isfinite()[:, None], torch.inf)
        self._record(search, replace(spending, needed=needed))
        return search

    @property
    def _eps(self) -> float:
        config = self.setup.config
        return headline_eps(config.eps, config.norm, min(self.batch.images.shape[2:]))

    def _report(self, done: int, total: int, share: float) -> None:
        self.on_progress((done + share) / total)

    def _run(self, search: Search, *, wider: bool = False) -> Outcome:
        outcome = super()._run(search, wider=wider)
        assert outcome.spending is not None
        self._record(search, outcome.spending)
        return outcome

    def _record(self, search: Search, spending: Spending) -> None:
        access, radius = search.model.access, searched_radii(search.model, search.norm, [self._eps])[-1]
        needed = spending.needed[:, search.radii.tolist().index(radius)]
        columns = torch.tensor(self.batch.ids), needed, spending.queries
        for name, values in zip(OutsiderMeasures.of(access), columns, strict=True):
            self._measure(name, values)
        notes = OutsiderNotes(**self.piece.details)
        notes.learned_with += [access] * spending.learned
        self.piece.details |= notes.model_dump()
