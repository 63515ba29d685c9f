"""How long a run will take, from a short timing of the model."""

import time
from collections.abc import Callable

from brinell.attacks import audit
from brinell.evaluation.certify_stage import certify_seconds
from brinell.evaluation.natural_stage import natural_passes
from brinell.evaluation.query_plan import attack_queries, queries_without_attack
from brinell.evaluation.setup import Setup

# Passes per image that is right when clean, on the default grid. A model with many classes has more
# rivals to clear; the spread between models is about a factor of two.
_ATTACK_PASSES_FEW_CLASSES, _ATTACK_PASSES_MANY_CLASSES = 60, 90
# Passes per survivor and radius, at default settings, and a guess at the share that survives a radius.
_NAMED_PASSES = {"fgsm": 3, "bim": 40, "pgd": 200, "apgd-t": 1000, "fab": 500, "square": 3000, "autoattack": 6000}
_NAMED_PASSES |= {"nes": 500, "bandits": 500, "transfer": 2, "rays": 1500, "hopskipjump": 1500}
_AUDIT_PASSES, _QUERIES, _SURVIVING = 500, 1000, 0.5


def estimate_seconds(setup: Setup, accuracy: float) -> float:
    model, test = setup.prepared.model, setup.test
    positions = range(min(model.batch_size, len(test)))
    reading = _seconds(lambda: test.batch(positions)) / len(positions)
    images = test.batch(positions).images.to(model.device)
    forward = _seconds(lambda: model.logits(images).cpu()) / len(images)

    strengths = natural_passes(setup)
    unknown = sum(len(others) for name, others in setup.datasets.items() if name)
    seconds = (len(test) + unknown) * (2 * reading + forward) + len(test) * strengths * forward
    if "adversarial" not in setup.config.only:
        return seconds
    right = len(test) * accuracy
    audited = min(right * _SURVIVING, audit.SAMPLE) * (setup.config.effort != "quick")
    seconds += attack_queries(setup) * accuracy * forward + certify_seconds(setup, accuracy)
    if setup.threat.restricted:
        return seconds
    if model.stand_in is None:
        return seconds + (right + 2 * audited) * _QUERIES * forward
    gradient = _seconds(lambda: model.gradients(images, lambda logits, _: logits[:, -1])[1].cpu()) / len(images)
    return seconds + (right * _passes_per_image(setup) + audited * _AUDIT_PASSES) * gradient / 2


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
