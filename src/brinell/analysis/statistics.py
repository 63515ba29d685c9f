"""Rates and their 95% intervals."""

import math
from typing import Any

import numpy as np
from scipy import special

from brinell.analysis.layout import Interval, Share
from brinell.store.run import Array

Z = 1.959963984540054


def wilson(share: float, count: float) -> Interval:
    spread = Z**2 / count
    middle = (share + spread / 2) / (1 + spread)
    half = Z * math.sqrt(share * (1 - share) / count + spread / (4 * count)) / (1 + spread)
    return 0.0 if share == 0 else middle - half, 1.0 if share == 1 else middle + half


def share_of(flags: Array) -> Share:
    count, total = int(flags.sum()), len(flags)
    return Share(count=count, total=total, rate=count / total, interval=wilson(count / total, total))


def shown_above(count: int, total: int, share: float) -> bool:
    """Whether a sample shows, with 95% confidence, that the true rate is above this share."""
    return bool(special.bdtrc(count - 1, total, share) < 0.05)


def casts_doubt(broken: int, survivors: int) -> bool:
    """Whether a second attack's finds show that over 1% of a search's survivors can be broken."""
    return shown_above(broken, survivors, 0.01)


def accuracy_of(right: Array) -> dict[str, Any]:
    """The fields of an Accuracy."""
    share = share_of(right)
    return {"correct": share.count, "total": share.total, "accuracy": share.rate, "interval": share.interval}


def auroc(known: Array, unknown: Array) -> tuple[float, Interval]:
    """The chance that a known input scores above an unknown one, with ties counting half.

    The interval is Wilson's at the sample size that gives DeLong's variance, so it stays in [0, 1].
    """
    above, below = share_beneath(known, unknown), 1 - share_beneath(unknown, known)
    area = float(above.mean())
    variance = float(sum(shares.var(ddof=1) / len(shares) for shares in (above, below) if len(shares) > 1))
    smaller = min(len(known), len(unknown))
    return area, wilson(area, area * (1 - area) / variance if variance > 0 and smaller > 1 else smaller)


def share_beneath(scores: Array, others: Array) -> Array:
    ordered = np.sort(others)
    ranks = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return np.asarray(ranks / (2 * len(others)))
