"""How near to failing a pair must be to earn more steps.

A pair is an image and a rival class. Its score is the lowest margin seen, divided by the most margin
that the search has removed from that image, so the scale of the logits does not matter. A pair goes
on while its score is inside a window: the most that further work could plausibly still remove.
"""

import statistics
from collections import defaultdict

import torch
from torch import Tensor

# What descents remove after `age` steps is close to roughness * age^-0.8 on every kind of network.
_REACH, _DECAY = 3.5, 0.8
# A restart that fails counts as this many steps, and each further one as more.
_RESTART_WORTH, _RESTART_GROWTH = 30, 1.5
_LUCK_DECAY = 0.6
# Until it is measured, a network is taken to be as rough as a deep undefended one.
_PRIOR_ROUGHNESS, _PRIOR_WEIGHT = 0.3, 4
_LEAST_ROUGHNESS = 0.05

_STEPS_PER_ROUGHNESS = 220
RESTART_LENGTHS = (20, 60)
_NEAR_TIE_LENGTH = 40

_UNTRIED_REACH = 1.5
_FULL_WINDOW_RIVALS = 10

# No failure should come from the outer part of a window: if one does, others lie beyond it.
_SAFE_SHARE = 0.75
_MOST_WIDENING = 8.0
# Where restarts win by luck, one that wins from far out says little of the others.
_MOST_WIDENING_WITH_LUCK = 1.5


class Windows:
    """The windows of one search, learned from its own descents."""

    def __init__(self, levels: int, device: torch.device, widening: float = 1, luck: float = 0) -> None:
        self._luck = luck
        self._early_gains: dict[int, list[float]] = defaultdict(list)
        self.roughness = torch.full((levels,), _PRIOR_ROUGHNESS, device=device)
        """Per radius: the score that a descent removes between its first step and its fourth."""
        self.tried_widening = torch.full_like(self.roughness, widening)
        """Per radius."""
        self.untried_widening, self._first_widening = 1.0, widening

    @property
    def surprise(self) -> float:
        """How far failures have widened the windows."""
        return float(self.tried_widening.max()) / self._first_widening

    def tried(self, level: Tensor, steps: Tensor, restarts: Tensor) -> Tensor:
        """The window, before widening, of pairs that have had some steps."""
        age = steps.clamp_min(1) + _RESTART_WORTH * restarts**_RESTART_GROWTH
        return _REACH * self.roughness[level] * age**-_DECAY

    def luck(self, restarts: Tensor) -> Tensor:
        """The score that one more restart may remove on top of the window."""
        return self._luck * (1 + restarts) ** -_LUCK_DECAY

    def untried(self, opened: Tensor) -> Tensor:
        """The window, before widening, of an image's next rival after `opened` others.

        It is wide, as one rival says little of another: look-alike classes have small margins that
        are slow to move. It narrows with rank, or a thousand classes would all be tried.
        """
        return _UNTRIED_REACH * (_FULL_WINDOW_RIVALS / (opened + 1)).clamp_max(1) ** 2

    def restart_length(self, level: Tensor, attempt: Tensor) -> Tensor:
        """A rougher network takes longer to settle, and so does a tie that two restarts did not break."""
        length = (_STEPS_PER_ROUGHNESS * self.roughness[level]).long().clamp(*RESTART_LENGTHS)
        return length.where(attempt <= 2, length.clamp_min(_NEAR_TIE_LENGTH))

    def observe_gains(self, levels: Tensor, gains: Tensor) -> None:
        for level, gain in zip(levels.tolist(), gains.tolist(), strict=True):
            self._early_gains[level].append(gain)
        for level in set(levels.tolist()):
            seen = self._early_gains[level]
            upper_quartile = statistics.quantiles([*seen, *[_PRIOR_ROUGHNESS] * _PRIOR_WEIGHT])[2]
            self.roughness[level] = max(upper_quartile, _LEAST_ROUGHNESS)

    def observe_failures(self, levels: Tensor, tried_share: Tensor, untried_share: Tensor) -> None:
        """Widen, given how far out in its windows each pair that failed had once been."""
        most = _MOST_WIDENING_WITH_LUCK if self._luck else _MOST_WIDENING
        self.tried_widening.scatter_reduce_(0, levels, _needed_widening(tried_share).clamp_max(most), "amax")
        self.untried_widening = max(self.untried_widening, float(_needed_widening(untried_share).max()))


def _needed_widening(shares: Tensor) -> Tensor:
    return (shares / _SAFE_SHARE).clamp_max(_MOST_WIDENING)
