"""How long a run will take, from a short timing of the model."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from brinell.attacks import audit
from brinell.core.batch import shards
from brinell.core.memory import reusing_memory
from brinell.corruptions.recipe import apply
from brinell.evaluation.certify_stage import certify_seconds
from brinell.evaluation.natural_stage import middle_recipes, natural_passes
from brinell.evaluation.plan import audit_parts
from brinell.evaluation.query_plan import attack_queries, queries_without_attack
from brinell.evaluation.setup import Setup
from brinell.evaluation.task import small_images

# Passes per image that is right when clean, on the default grid. A model with many classes has more
# rivals to clear; the spread between models is about a factor of two.
_ATTACK_PASSES_FEW_CLASSES, _ATTACK_PASSES_MANY_CLASSES = 65, 80
# Passes per survivor and radius, at default settings, and a guess at the share that survives a radius.
_NAMED_PASSES = {"fgsm": 3, "bim": 40, "pgd": 200, "apgd-t": 1000, "fab": 500, "square": 3000, "autoattack": 6000}
_NAMED_PASSES |= {"nes": 500, "bandits": 500, "transfer": 2, "rays": 1500, "hopskipjump": 1500}
_AUDIT_GRADIENTS, _QUERIES, _SURVIVING = 125, 1000, 0.5
# Brinell's own seconds for each value of an image, in a step of a descent and in an outsider's query.
_STEP, _QUERY = 1e-7, 1e-7


@dataclass(frozen=True)
class Estimate:
    """In seconds of one process."""

    spread: float
    """What can be done at any time."""
    shard_count: int
    rounds: Sequence[tuple[float, int]] = ()
    """The work that has to wait for the round before it, each with its number of tasks."""

    def seconds(self, workers: int = 1) -> float:
        total = self.spread + sum(seconds for seconds, _ in self.rounds)
        in_turn = sum(seconds / tasks * math.ceil(tasks / workers) for seconds, tasks in self.rounds)
        return max(total / workers, in_turn, self.spread / self.shard_count)


@reusing_memory()
def estimate(setup: Setup, accuracy: float) -> Estimate:
    model, test, values = setup.prepared.model, setup.test, math.prod(setup.record.input)
    positions = range(min(model.batch_size, len(test)))
    images = test.batch(positions).images.to(model.device)

    def each(work: Callable[[], object]) -> float:
        return _seconds(work) / len(images)

    reading, forward = each(lambda: test.batch(positions)), each(lambda: model.logits(images).cpu())
    screening = each(lambda: model.screen(images).cpu()) if model.screens else forward
    recipes = middle_recipes(setup)
    spoiling = each(lambda: [apply(recipe, images, 0).cpu() for recipe in recipes]) / max(len(recipes), 1)
    shard_count, single_pass = len(shards(len(test), values)), screening / model.draws
    spread = sum(map(len, setup.datasets.values())) * (2 * reading + forward / model.draws)
    spread += len(test) * natural_passes(setup) * (single_pass + spoiling)
    if "adversarial" not in setup.config.only:
        return Estimate(spread, shard_count)

    own_work = values * images.is_cpu
    right, outsiders = len(test) * accuracy, attack_queries(setup) * accuracy * (single_pass + _QUERY * own_work)
    spread += certify_seconds(setup, accuracy)
    if setup.threat.restricted:
        return Estimate(spread, shard_count, [(outsiders, shard_count)])
    audited = min(right * _SURVIVING, audit.SAMPLE) * (setup.config.effort != "quick")
    blind = model.stand_in is None
    search = _QUERIES * forward
    auditing = audit.square_queries(model, masked=blind, small_images=small_images(setup)) * screening
    if not blind:
        step = each(lambda: model.gradients(images, lambda logits, _: logits[:, -1])[1].cpu()) + _STEP * own_work
        search, auditing = _passes_per_image(setup) * step / 2, auditing + _AUDIT_GRADIENTS * step
    rounds = (right * search, shard_count), (audited * auditing, audit_parts(setup)), (outsiders, 1)
    return Estimate(spread, shard_count, rounds)


def expected_queries(setup: Setup) -> int:
    """The most that a run with restricted access sends after its set-up, without retries and the case library."""
    return queries_without_attack(setup) + attack_queries(setup)


def _passes_per_image(setup: Setup) -> float:
    config, threat = setup.config, setup.threat
    engine = _ATTACK_PASSES_MANY_CLASSES if threat.model.class_count > 100 else _ATTACK_PASSES_FEW_CLASSES
    named = sum(_NAMED_PASSES.get(method.family, _NAMED_PASSES["pgd"]) for method in threat.methods) * len(config.eps)
    thorough = _NAMED_PASSES["autoattack"] * (config.effort == "thorough")
    searches = 1 + bool(threat.confidence) + bool(setup.costs)
    return (engine * threat.auto + (named + thorough) * _SURVIVING) * searches


def _seconds(work: Callable[[], object]) -> float:
    """The better of two tries: the first one warms up."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
