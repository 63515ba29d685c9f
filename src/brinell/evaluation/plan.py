"""The pieces of work that make a run. Each depends only on the settings, its own images and earlier rounds."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from brinell.attacks import audit
from brinell.core.batch import Batch, derive_seed, shards
from brinell.data.image_set import ImageSet
from brinell.evaluation import stages
from brinell.evaluation.attack_stages import AttackStage
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.models.isolation import seed_model
from brinell.progress import OnShare
from brinell.store.records import AUDIT, PLAIN_PGD, SEARCH, SECOND_AUDIT, WIDER_SEARCH, Piece

_ATTACK_STAGES = {
    SEARCH: AttackStage.search,
    PLAIN_PGD: AttackStage.plain_pgd,
    AUDIT: AttackStage.audit,
    WIDER_SEARCH: AttackStage.wider_search,
    SECOND_AUDIT: AttackStage.audit,
}


@dataclass(frozen=True)
class Task:
    stage: str
    dataset: str
    """Empty for the test set, else the name of a set of unknown inputs."""
    shard: int
    positions: Sequence[int]
    """Empty where earlier rounds left nothing to do. It is stored even so, and the count of pieces is fixed."""


def datasets(setup: Setup) -> dict[str, ImageSet]:
    return {"": setup.test} | setup.ood


def rounds(setup: Setup) -> list[Callable[[Setup, SoFar], list[Task]]]:
    if "adversarial" not in setup.config.only:
        return [_first_round]
    return [_first_round, _second_opinions, _wider_search, _second_audit]


def piece_count(setup: Setup) -> int:
    return sum(len(plan(setup, SoFar({}, [], masked=False, audit_found=False))) for plan in rounds(setup))


def _shards(setup: Setup, images: ImageSet) -> list[tuple[int, range]]:
    return [*enumerate(shards(len(images), math.prod(setup.record.input)))]


def _first_round(setup: Setup, _so_far: SoFar) -> list[Task]:
    """Tasks on the same shard are next to each other, so that it is read once."""
    tests = [test for test in (SEARCH, "natural") if test in setup.config.only]
    return [
        Task(stage, name, shard, positions)
        for name, images in datasets(setup).items()
        for shard, positions in _shards(setup, images)
        for stage in ([f"unknown inputs: {name}"] if name else ["clean", *tests])
    ]


def _second_opinions(setup: Setup, so_far: SoFar) -> list[Task]:
    plain = [Task(PLAIN_PGD, "", shard, rows if so_far.masked else ()) for shard, rows in _shards(setup, setup.test)]
    return [*plain, _audit(setup, so_far, AUDIT, needed=setup.config.effort != "quick")]


def _wider_search(setup: Setup, so_far: SoFar) -> list[Task]:
    survivors = set(so_far.survivors if so_far.audit_found and setup.threat.auto else ())
    return [
        Task(WIDER_SEARCH, "", shard, [row for row in rows if row in survivors])
        for shard, rows in _shards(setup, setup.test)
    ]


def _second_audit(setup: Setup, so_far: SoFar) -> list[Task]:
    """The first audit has shaped the search by now, so only a fresh sample can bound what is left."""
    return [_audit(setup, so_far, SECOND_AUDIT, needed=so_far.audit_found and setup.threat.auto)]


def _audit(setup: Setup, so_far: SoFar, stage: str, *, needed: bool) -> Task:
    dice = random.Random(derive_seed(setup.config.seed, stage))  # noqa: S311 - a sample, not a secret
    size = min(audit.sample_size(setup.prepared.model), len(so_far.survivors)) if needed else 0
    return Task(stage, "", 0, sorted(dice.sample(so_far.survivors, size)))


def perform(
    setup: Setup, task: Task, batch: Batch, digests: Mapping[str, Sequence[bytes]], so_far: SoFar, on_progress: OnShare
) -> Piece:
    model, piece = setup.prepared.model, Piece(task.stage, task.shard)
    seed = derive_seed(setup.config.seed, task.stage, task.shard)
    seed_model(model.device, seed)
    batch = Batch(batch.ids, batch.images.to(model.device), batch.labels.to(model.device))
    passes, started = model.passes, time.perf_counter()
    if task.stage in _ATTACK_STAGES:
        _ATTACK_STAGES[task.stage](AttackStage(setup, batch, seed, piece, on_progress, so_far))
    elif task.stage == "natural":
        stages.sweep(setup, batch, seed, piece, on_progress)
    else:
        stages.answer(setup, batch, datasets(setup)[task.dataset], task.dataset, digests[task.dataset], piece)
    piece.passes, piece.seconds = model.passes - passes, time.perf_counter() - started
    return piece
