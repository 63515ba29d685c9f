"""How long a run will take, from a short timing of the model."""

import time
from collections.abc import Callable

from brinell.evaluation.header import sweeps
from brinell.evaluation.setup import Setup

# Passes per image that is right when clean, on the default grid. A model with many classes has more
# rivals to clear; the spread between models is about a factor of two.
_ATTACK_PASSES_FEW_CLASSES, _ATTACK_PASSES_MANY_CLASSES = 60, 90


def estimate_seconds(setup: Setup, accuracy: float) -> float:
    model, test = setup.prepared.model, setup.test
    positions = range(min(model.batch_size, len(test)))
    reading = _seconds(lambda: test.batch(positions)) / len(positions)
    images = test.batch(positions).images.to(model.device)
    forward = _seconds(lambda: model.logits(images).cpu()) / len(images)

    strengths = sum(len(sweep.strengths) for sweep in sweeps(setup).values())
    unknown = sum(len(others) for others in setup.ood.values())
    seconds = (len(test) + unknown) * (2 * reading + forward) + len(test) * strengths * forward
    if "adversarial" not in setup.config.only:
        return seconds
    if model.stand_in is None:
        return seconds + len(test) * accuracy * 1000 * forward
    gradient = _seconds(lambda: model.gradients(images, lambda logits, _: logits[:, -1])[1].cpu()) / len(images)
    passes = _ATTACK_PASSES_MANY_CLASSES if model.class_count > 100 else _ATTACK_PASSES_FEW_CLASSES
    return seconds + len(test) * accuracy * passes * gradient / 2


def _seconds(work: Callable[[], object]) -> float:
    """The better of two tries: the first one warms up."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
