"""The pieces of work that make a run. Each depends only on the settings, its own images and earlier rounds."""

import math
import random
from collections.abc import Callable
from dataclasses import replace

from brinell.attacks import audit
from brinell.core.batch import derive_seed
from brinell.evaluation.attack_stages import AttackStage
from brinell.evaluation.case_stage import case_pieces
from brinell.evaluation.certify_stage import certify_tasks
from brinell.evaluation.natural_stage import natural_tasks
from brinell.evaluation.outsider_stage import restricted_search_tasks, sample_tasks, under_limit
from brinell.evaluation.risk_stage import risk_tasks
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Task, Work, per_shard, small_images
from brinell.evaluation.unknown_stage import answer_tasks
from brinell.store.records import AUDIT, PLAIN_PGD, SEARCH, SECOND_AUDIT, WIDER_SEARCH

_AUDIT_PARTS = 4


def rounds(setup: Setup) -> list[Callable[[Setup, SoFar], list[Task]]]:
    if "adversarial" not in setup.config.only:
        return [_first_round]
    # An outsider has no queries to spare for second opinions.
    audits = [] if setup.threat.restricted else [_second_opinions, _wider_search, _second_audit]
    return [_first_round, *audits, sample_tasks, _severe_errors, certify_tasks]


def piece_count(setup: Setup) -> int:
    return sum(len(plan(setup, SoFar.nothing())) for plan in rounds(setup)) + case_pieces(setup)


def _attack(stage: Callable[[AttackStage], None]) -> Callable[[Work], None]:
    return lambda work: stage(AttackStage(**vars(work)))


def _first_round(setup: Setup, _so_far: SoFar) -> list[Task]:
    """Tasks on the same shard are next to each other, so that it is read once."""
    search = _main_search(setup) if "adversarial" in setup.config.only else []
    order = [*setup.datasets]
    tasks = [*answer_tasks(setup), *search, *natural_tasks(setup)]
    return sorted(tasks, key=lambda task: (order.index(task.dataset), task.shard))


def _main_search(setup: Setup) -> list[Task]:
    if setup.threat.restricted:
        return restricted_search_tasks(setup)
    return per_shard(setup, SEARCH, _attack(AttackStage.search))


def _severe_errors(setup: Setup, so_far: SoFar) -> list[Task]:
    return under_limit(setup, risk_tasks(setup, so_far))


def _second_opinions(setup: Setup, so_far: SoFar) -> list[Task]:
    plain = per_shard(setup, PLAIN_PGD, _attack(AttackStage.plain_pgd))
    plain = plain if so_far.masked else [replace(task, positions=()) for task in plain]
    return [*plain, *_audit(setup, so_far, AUDIT, needed=setup.config.effort != "quick")]


def _wider_search(setup: Setup, so_far: SoFar) -> list[Task]:
    survivors = set(so_far.survivors if so_far.audit_found and setup.threat.auto else ())
    return [
        replace(task, positions=[position for position in task.positions if position in survivors])
        for task in per_shard(setup, WIDER_SEARCH, _attack(AttackStage.wider_search))
    ]


def _second_audit(setup: Setup, so_far: SoFar) -> list[Task]:
    """The first audit has shaped the search by now, so only a fresh sample can bound what is left."""
    return _audit(setup, so_far, SECOND_AUDIT, needed=so_far.audit_found and setup.threat.auto)


def _audit(setup: Setup, so_far: SoFar, stage: str, *, needed: bool) -> list[Task]:
    dice = random.Random(derive_seed(setup.config.seed, stage))  # noqa: S311 - a sample, not a secret
    size = min(audit.sample_size(setup.prepared.model), len(so_far.survivors)) if needed else 0
    sample, parts = sorted(dice.sample(so_far.survivors, size)), audit_parts(setup)
    each = math.ceil(audit.sample_size(setup.prepared.model) / parts)
    return [Task(stage, _attack(AttackStage.audit), "", part, sample[part * each :][:each]) for part in range(parts)]


def audit_parts(setup: Setup) -> int:
    """On large images the audit takes minutes, so workers share it. Small ones need the whole batch to be quick."""
    return 1 if small_images(setup) else _AUDIT_PARTS
