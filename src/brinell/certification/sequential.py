"""A test of a vote share that is valid whenever it stops (Robbins 1970; for smoothing, Voráček 2024).

Take any fixed mixture of shares. Its likelihood over that of the true share is a martingale, and so reaches
1/alpha with a chance of at most alpha, however long one watches (Ville). The shares for which it has not are
therefore a confidence interval at all times, and for all radii at once. The mixture only sets its pace.
"""

import bisect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from brinell.errors import InputError

Array = NDArray[Any]

# The mixture bets on shares between each threshold and 1, each this much nearer the threshold than the last.
_NEARER, _BETS = 0.7, 12
_WEIGHT_OF_MAJORITY = 0.1
_HALVINGS = 45
# An image is given up when its votes are this many times likelier than under any share that could still pass.
_FUTILE_ODDS = 12
# Whether the classifier answers at all is not worth more draws than this.
_DRAWS_FOR_AN_ANSWER = 500


def _log_likelihood(hits: Array, draws: int, share: Array | float) -> Array:
    return np.asarray(special.xlogy(hits, share) + special.xlog1py(draws - hits, -share))


class VoteTest:
    def __init__(self, sigma: float, radii: Sequence[float], alpha: float, most_draws: int) -> None:
        self.sigma, self.alpha, self.most_draws = sigma, alpha, most_draws
        self.thresholds = special.ndtr(np.array([radius for radius in radii if radius > 0]) / sigma)
        """The share that each radius needs."""
        ranks, bases = np.arange(_BETS), np.array([0.5, *self.thresholds])
        self._bets = (1 - (1 - bases[:, None]) * (1 - _NEARER**ranks)).ravel()
        families = np.array([_WEIGHT_OF_MAJORITY, *np.full(len(self.thresholds), 1 / max(len(self.thresholds), 1))])
        weights = (families[:, None] / (ranks + 1) ** 1.5).ravel()
        self._log_weights = np.log(weights / weights.sum())
        # A share nearer its threshold than this would hardly pass within the draws allowed.
        nearest = np.sqrt(2 * self.thresholds * (1 - self.thresholds) * -math.log(alpha) / most_draws)
        self._passable = np.minimum(self.thresholds + nearest, (self.thresholds + 1) / 2)

    def lower_bound(self, hits: Array, draws: int) -> Array:
        """On the share of votes, for each count of hits."""
        evidence = special.logsumexp(self._log_weights + _log_likelihood(hits[:, None], draws, self._bets), 1)
        low, high = np.zeros(len(hits)), hits / draws
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            excluded = _log_likelihood(hits, draws, middle) <= evidence + math.log(self.alpha)
            low, high = np.where(excluded, middle, low), np.where(excluded, high, middle)
        return low

    def radius(self, lower: Array) -> Array:
        """Within which a class with this share keeps its majority (Cohen et al. 2019)."""
        return np.asarray(self.sigma * special.ndtri(np.maximum(lower, 0.5)))

    def undecided(self, hits: Array, draws: int, lower: Array, answered: Array) -> Array:
        """Whether more draws may still pass a threshold, or give an answer. Stopping never makes a proof false."""
        hits = hits[:, None]
        against = _log_likelihood(hits, draws, hits / draws) - _log_likelihood(hits, draws, self._passable)
        hopeful = (hits / draws >= self._passable) | (against < math.log(_FUTILE_ODDS))
        wanted = (hopeful & (lower[:, None] <= self.thresholds)).any(1) | (~answered & (draws < _DRAWS_FOR_AN_ANSWER))
        return np.asarray(wanted & (draws < self.most_draws))

    def reach(self, draws: int) -> float:
        """The radius that unanimous votes prove."""
        return float(self.radius(self.lower_bound(np.array([draws]), draws))[0])


def within_reach(sigma: float, radii: Sequence[float], alpha: float, most_draws: int) -> tuple[float, ...]:
    """The largest radii are left out until unanimous votes would prove all that remain."""
    kept = [radius for radius in radii if radius <= _any_tests_reach(sigma, alpha, most_draws)]
    while kept and VoteTest(sigma, kept, alpha, most_draws).reach(most_draws) <= kept[-1]:
        kept.pop()
    return tuple(kept)


def out_of_reach(sigma: float, radii: Sequence[float], alpha: float, most_draws: int) -> InputError:
    test, radius, most = VoteTest(sigma, radii, alpha, most_draws), max(radii), 10**10
    reach = _any_tests_reach(sigma, alpha, most_draws)
    needed = bisect.bisect_left(range(most), True, lo=1, key=lambda draws: test.reach(draws) > radius)
    fix = f"allow {needed:,} draws or more, or " if needed < most else ""
    return InputError(
        f"At sigma {sigma:g} and alpha {alpha:g}, {most_draws:,} draws reach a radius of "
        f"{reach if reach < radius else test.reach(most_draws):.3f} at most, and not {radius:g}: "
        f"{fix}choose a smaller radius or a larger sigma."
    )


def _any_tests_reach(sigma: float, alpha: float, draws: int) -> float:
    return max(float(sigma * special.ndtri(alpha ** (1 / draws))), 0)


def next_look(draws: int, most_draws: int) -> int:
    """Looks cost nothing in validity, and a little in time."""
    return min(draws + max(draws // 16, 16), most_draws)
