"""A detector's stored scores, and how well they tell unknown inputs from known ones."""

import numpy as np

from brinell.analysis.statistics import auroc
from brinell.analysis.unknown.layout import Separation
from brinell.store.run import Array, Run
from brinell.store.unknown_records import SOFTMAX, score_name


def scores_of(run: Run, detector: str, dataset: str = "") -> Array:
    """Larger for an input that seems unknown. No answer is the most suspect one."""
    answers = run.ood[dataset] if dataset else run.clean
    scores = -answers.log_odds if detector == SOFTMAX else run.measures[score_name(detector, dataset)]
    return np.where(np.isnan(scores) | (answers.predictions < 0), np.inf, scores)


def separation(known: Array, unknown: Array) -> Separation:
    area, interval = auroc(-known, -unknown)
    return Separation(
        auroc=area,
        auroc_interval=interval,
        fpr95_known_positive=_fpr95(known, unknown),
        fpr95_unknown_positive=_fpr95(-unknown, -known),
    )


def _fpr95(positive: Array, negative: Array) -> float:
    """The share of negatives at or below the lowest threshold that takes in 95% of the positives."""
    needed = -(-95 * len(positive) // 100)
    return float((negative <= np.sort(positive)[needed - 1]).mean())
