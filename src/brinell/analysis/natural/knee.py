"""Where accuracy starts to fall sharply."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from brinell.analysis.natural.layout import KneeRange
from brinell.store.run import Array

LEAST_LOSS = 0.1
# Strict, because the strength that is tested is the worst of several.
_SIGNIFICANCE = 0.01
_SHARP = 0.5
_RESAMPLES = 400


def find_knee(strengths: Sequence[float], right: Array) -> float | None:
    """The last strength before the sharp fall, or None where accuracy holds.

    `strengths` run outwards from 0, and `right` is a truth table by image and strength. Accuracy
    holds unless a tenth of it is lost, on more images than chance explains (a sign test). The fall
    is the run of steps around the steepest one that are at least half as steep. Steps that start
    after most of the loss do not count: a knee there would call the damage before it safe.
    """
    (step,) = _knee_steps(strengths, right, np.ones((1, len(right)), int))
    return _strength(strengths, step)


def knee_range(strengths: Sequence[float], right: Array, seed: int) -> KneeRange:
    """A bootstrap over the images. Those with the same row are drawn together, so more images cost no more."""
    # As strings, rows sort many times faster than with axis=0.
    rows = np.ascontiguousarray(right).view(f"S{len(strengths)}")
    _, firsts, counts = np.unique(rows, return_index=True, return_counts=True)
    weights = np.random.default_rng(seed).multinomial(len(right), counts / len(right), _RESAMPLES)
    steps = _knee_steps(strengths, right[firsts], weights)
    earliest, latest = (_strength(strengths, step) for step in np.quantile(steps, (0.025, 0.975), method="nearest"))
    return KneeRange(earliest=earliest, latest=latest, found=float(np.mean(steps < len(strengths))))


def _strength(strengths: Sequence[float], step: int) -> float | None:
    return strengths[step] if step < len(strengths) else None


def _knee_steps(strengths: Sequence[float], right: Array, weights: Array) -> Array:
    """The knee's place for each weighting of the rows, or one past the end for none."""
    counts, each = weights @ right, np.arange(len(weights))
    worst = counts.argmin(1)
    lost, gained = ((weights @ flags)[each, worst] for flags in (right[:, :1] & ~right, ~right[:, :1] & right))
    falls = lost - gained >= np.maximum(LEAST_LOSS * counts[:, 0], 1)
    falls &= special.bdtr(gained, lost + gained, 0.5) <= _SIGNIFICANCE
    # The running minimum keeps a chance recovery from making the next step look steep.
    losses = counts[:, :1] - np.minimum.accumulate(counts, 1)
    slopes = np.diff(losses) / np.abs(np.diff(strengths)) * (2 * losses[:, :-1] <= losses[:, -1:])
    places = np.arange(slopes.shape[1])
    gentle_before = (slopes < _SHARP * slopes.max(1, keepdims=True)) & (places < slopes.argmax(1, keepdims=True))
    return np.where(falls, (gentle_before * (places + 1)).max(1), len(strengths))
