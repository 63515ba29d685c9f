"""FMN (Pintor et al. 2021): ascend the margin in a ball that shrinks after a success and grows after a miss."""

import math

import torch
from torch import Tensor

from brinell.attacks.named.attempt import Attempt
from brinell.attacks.named.losses import margin
from brinell.attacks.named.method import Count, MinimumNorm, Positive, Share, Stepwise, counted
from brinell.core.norms import L2, Norm, pick
from brinell.core.search import Search

_FIRST_STEP = {"linf": 10.0, "l2": 1.0, "l1": 1.0}
_LAST_STEP_SHARE, _LAST_GAMMA = 0.01, 0.001


class _Squeeze(Attempt):
    def run(self, steps: int, first_step: float, first_gamma: float) -> None:
        self.radius = torch.zeros_like(self.eps)
        self.closest = torch.full_like(self.eps, torch.inf)
        for step in range(steps):
            self.measure()
            self.submit_closer()
            if not len(self):
                return
            left = (1 + math.cos(math.pi * step / steps)) / 2
            self._resize_ball(_LAST_GAMMA + (first_gamma - _LAST_GAMMA) * left)
            length = first_step * (_LAST_STEP_SHARE + (1 - _LAST_STEP_SHARE) * left)
            ahead = self.points.add(L2().unit(self.gradient), alpha=length)
            self.points = self.norm.project(ahead, self.images, self.radius)
        self.submit_unmeasured()

    def _resize_ball(self, gamma: float) -> None:
        size, fails = self.size().double(), self.fails()
        self.closest = pick(fails, size.minimum(self.closest), self.closest)
        gap = self.shortfall() / self.norm.dual_size(self.gradient.double())
        # Aiming exactly at the boundary would approach it for ever.
        estimate = (size + gap.nan_to_num(0)) * (1 + _LAST_GAMMA)
        larger = pick(self.closest.isfinite(), self.radius * (1 + gamma), estimate)
        smaller = (self.radius * (1 - gamma)).minimum(self.closest)
        self.radius = pick(fails, smaller, larger).clamp(0, self.norm.diameter(self.images))


class Fmn(Stepwise, MinimumNorm):
    family = "fmn"
    steps: Count = 200
    step: Positive | None = None
    """The L2 length of the first step, in pixel units."""
    gamma: Share = 0.05
    """The share by which the ball first shrinks or grows."""

    def describe(self, norm: Norm) -> str:
        return (
            f"FMN on the margin loss: {counted(self.steps, 'step')} from the clean image, of L2 length "
            f"{self.first_step(norm):g} falling by cosine, with gamma from {self.gamma:g} and no restarts."
        )

    def first_step(self, norm: Norm) -> float:
        return self.step or _FIRST_STEP[norm.name]

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        _Squeeze(search, rows, eps, margin).run(self.steps, self.first_step(search.norm), self.gamma)
