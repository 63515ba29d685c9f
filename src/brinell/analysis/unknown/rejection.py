"""Recommend a detector and a threshold. Choosing, calibrating and scoring each get images of their own."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from brinell.analysis.basics import right_when_clean
from brinell.analysis.statistics import auroc, share_of
from brinell.analysis.unknown.layout import Rejection, Rule
from brinell.analysis.unknown.scores import scores_of
from brinell.store.run import Array, Run
from brinell.store.unknown_records import SOFTMAX

LEAST_PART = 10
"""Fewer images than this can neither choose a detector nor score one."""


class Parts(NamedTuple):
    """Positions in one set."""

    choose: Array
    calibrate: Array
    score: Array


def conformal_threshold(scores: Array, share: float) -> float:
    """A fresh input of the same kind scores above this with a chance of at most `share` (Bates et al. 2023)."""
    rank = math.ceil((len(scores) + 1) * (1 - Fraction(str(share))))
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else math.inf


def known_parts(positions: Array, seed: int) -> Parts:
    return Parts(*np.array_split(np.random.default_rng(seed).permutation(positions), 3))


def unknown_parts(count: int, seed: int) -> Parts:
    """A set too small to halve is only scored."""
    order, half = np.random.default_rng(seed).permutation(count), count // 2 if count >= 2 * LEAST_PART else 0
    return Parts(order[:half], order[:0], order[half:])


def recommend(run: Run, seen: Sequence[int]) -> Rejection | str:
    """The recommendation, or why there is none. Test images `seen` in training would make it too hopeful."""
    header = run.header
    if not header.detectors:
        return header.detectors_left_out[SOFTMAX]
    fresh = np.setdiff1d(np.arange(header.data.images), seen)
    needed = 3 * max(math.ceil(1 / Fraction(str(header.reject))) - 1, LEAST_PART)
    if len(fresh) < needed:
        return (
            f"A threshold that rejects {header.reject * 100:g}% of good inputs needs {needed:,} test images"
            f"{' that were not in training' if seen else ''}, so that it can be chosen, calibrated and scored on "
            f"different ones, and there are {len(fresh):,}."
        )
    known = known_parts(fresh, header.seed)
    unknown = {name: unknown_parts(data.images, header.seed) for name, data in header.ood.items()}
    rules = {detector: rule for detector in header.detectors if (rule := _rule(run, detector, known, unknown))}
    if not rules:
        return "Too many test images have no finite score for a threshold to be set."
    choosing = {name: parts.choose for name, parts in unknown.items() if len(parts.choose)}

    def merit(detector: str) -> float:
        good = -scores_of(run, detector)[known.choose]
        return sum(auroc(good, -scores_of(run, detector, name)[part])[0] for name, part in choosing.items())

    return Rejection(
        # Of equals, max keeps the first, which is the simplest.
        detector=max(rules, key=merit),
        chosen_on={name: len(part) for name, part in choosing.items()},
        known_chosen_on=len(known.choose) if choosing else 0,
        calibrated_on=len(known.calibrate),
        rules=rules,
    )


def _rule(run: Run, detector: str, known: Parts, unknown: dict[str, Parts]) -> Rule | None:
    scores = scores_of(run, detector)
    threshold = conformal_threshold(scores[known.calibrate], run.header.reject)
    if not math.isfinite(threshold):
        return None
    rejected, right = scores[known.score] > threshold, right_when_clean(run)[known.score]
    return Rule(
        threshold=threshold,
        good_rejected=share_of(rejected),
        right_rejected=int((rejected & right).sum()),
        caught={
            name: share_of(scores_of(run, detector, name)[parts.score] > threshold) for name, parts in unknown.items()
        },
    )
