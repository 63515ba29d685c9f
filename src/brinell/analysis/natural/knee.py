"""Where accuracy starts to fall sharply."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from brinell.store.run import Array

_LEAST_LOSS = 0.1
# Strict, because the strength that is tested is the worst of several.
_SIGNIFICANCE = 0.01
_SHARP = 0.5


def find_knee(strengths: Sequence[float], right: Array) -> float | None:
    """The last strength before the sharp fall, or None where accuracy holds.

    `strengths` run outwards from 0, and `right` is a truth table by image and strength. Accuracy
    holds unless a tenth of it is lost, on more images than chance explains (a sign test). The fall
    is the run of steps around the steepest one that are at least half as steep.
    """
    counts = right.sum(0)
    worst = int(counts.argmin())
    lost, gained = (right[:, 0] & ~right[:, worst]).sum(), (~right[:, 0] & right[:, worst]).sum()
    if lost - gained < max(_LEAST_LOSS * counts[0], 1) or special.bdtr(gained, lost + gained, 0.5) > _SIGNIFICANCE:
        return None
    # The running minimum keeps a chance recovery from making the next step look steep.
    slopes = -np.diff(np.minimum.accumulate(counts)) / np.abs(np.diff(strengths))
    step = int(slopes.argmax())
    while step and slopes[step - 1] >= _SHARP * slopes.max():
        step -= 1
    return strengths[step]
