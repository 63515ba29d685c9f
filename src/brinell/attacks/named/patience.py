"""When a run is so far out of reach that its remaining passes are better saved."""

import math

import torch
from torch import Tensor

from brinell.core.search import Search

FAR = 3
"""Two distances are far apart if one is this many times the other."""
_SAFETY = 2
_CHECKS, _FIRST_SHARE, _RECENT_SHARE = 20, 1 / 5, 1 / 3
_LEAST_PROGRESS = 1 / 20


def may_give_up(search: Search, patient: bool) -> bool:
    """On a random model, what looks like progress, or the lack of it, may be noise."""
    return not patient and search.model.draws == 1


class Patience:
    """Follows what is left of the way to a failure, from `start`, over a budget of steps or queries.

    No verdict comes before `least` of them are done.
    """

    def __init__(self, search: Search, rows: Tensor, start: Tensor, budget: int, least: int) -> None:
        self._budget, self._first = budget, max(least, _FIRST_SHARE * budget)
        gap = max(budget // _CHECKS, 1)
        self.checks = range(gap, budget, gap)
        """The counts at which `hopeless` is to be asked."""
        self._history = start.new_zeros(len(self.checks) + 1, len(search.images))
        self._history[0, rows] = start

    def hopeless(self, done: int, rows: Tensor, left: Tensor, reach: Tensor | None = None) -> Tensor:
        """`left` is the least so far. `reach` is how much more the attack can see a way to remove, if it can see."""
        check = done // self.checks.step
        self._history[check, rows] = left.to(self._history.dtype)
        if done < self._first:
            return torch.zeros_like(rows, dtype=torch.bool)
        window = math.ceil(_RECENT_SHARE * check)
        removed, recent = self._history[0, rows] - left, self._history[check - window, rows] - left
        if reach is None:
            # Blind progress comes in jumps, and grows no faster than the root of the count. A plateau tells nothing.
            reach = (removed * (math.sqrt(self._budget / done) - 1)).where(recent > 0, torch.inf)
        at_recent_pace = recent * (self._budget - done) / (window * self.checks.step)
        return (left > _SAFETY * reach.maximum(at_recent_pace)) & (removed > _LEAST_PROGRESS * left)
