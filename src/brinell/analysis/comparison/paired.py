"""Tests and intervals for changes that were measured on the same images."""

import math

import numpy as np
from scipy import special

from brinell.analysis.layout import Interval
from brinell.analysis.statistics import Z
from brinell.store.run import Array

SIGNIFICANCE = 0.02
"""Two-sided and for all figures together, so an unchanged model is called worse at most once in 100 runs."""
POWER = 0.8

_SWAPS = 4999
_IMAGES_AT_ONCE = 1024
_TIE = 1e-4


def corrected_p_values(moves: Array, family_sizes: Array) -> Array:
    """Westfall and Young's step-down permutation test. `moves` holds each image's change in each figure.

    If the runs differ only by chance, either of an image's two results could have come from either run.
    Swapping them in all figures at once keeps the figures' correlation, so related ones, and those that
    did not move, cost little power. Each family of figures gets the same share of the error rate.
    """
    moves = moves[moves.any(1)].astype(np.float32)
    spread = np.sqrt(np.square(moves).sum(0, dtype=float))

    def surprise(sums: Array) -> Array:
        z = np.abs(sums) / np.where(spread > 0, spread, 1)
        return np.where(spread > 0, -special.log_ndtr(-z) - np.log(family_sizes), -np.inf)

    seen = surprise(moves.sum(0, dtype=float))
    order = np.argsort(seen, kind="stable")
    rivals = np.maximum.accumulate(surprise(_swapped_sums(moves))[:, order], 1)
    p_values = (1 + (rivals >= seen[order] - _TIE).sum(0)) / (1 + _SWAPS)
    corrected = np.empty(len(seen))
    corrected[order] = np.maximum.accumulate(p_values[::-1])[::-1]
    return corrected


def _swapped_sums(moves: Array) -> Array:
    # A fixed seed: the same two runs always get the same verdict.
    dice, sums = np.random.default_rng(0), np.zeros((_SWAPS, moves.shape[1]))
    for start in range(0, len(moves), _IMAGES_AT_ONCE):
        part = moves[start : start + _IMAGES_AT_ONCE]
        swapped = dice.integers(2, size=(_SWAPS, len(part)), dtype=bool)
        sums += part.sum(0) - 2 * (swapped.astype(np.float32) @ part)
    return sums


def change_interval(changes: Array, units: Array, other_noise: float = 0) -> Interval:
    """Bonett and Price's interval for paired shares: Wald's, after adding one image that moves each way.

    Images of one unit are copies, and move together. `other_noise` adds to the sum of squares.
    """
    count = len(changes) + 2
    middle = float(changes.sum()) / count
    squares = np.square(np.bincount(units, changes - middle)).sum() + (1 - middle) ** 2 + (1 + middle) ** 2
    half = Z * math.sqrt(squares + other_noise) / count
    return max(middle - half, -1), min(middle + half, 1)


def images_needed(change: float, churn: float, tests: int) -> int:
    """For a paired test to find this change (Connor 1987), were it one of so many unrelated tests.

    `churn` is the share of images that flip and cancel each other out.
    """
    flipped = min(change + churn, 1)
    critical, sure = (float(special.ndtri(share)) for share in (1 - SIGNIFICANCE / 2 / tests, POWER))
    return math.ceil(((critical * math.sqrt(flipped) + sure * math.sqrt(flipped - change**2)) / change) ** 2)
