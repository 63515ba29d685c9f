"""What NES and Bandits share: slopes measured by pairs of queries, and steps along an estimated gradient."""

import torch
from torch import Tensor

from brinell.attacks.outsider.oracle import Oracle
from brinell.core.norms import per_image

_LEVEL = 1 / 255


class Climb:
    """A point for each image that is still being attacked. `probe` is the L2 length of a trial change."""

    def __init__(self, oracle: Oracle, rows: Tensor, eps: Tensor, probe: float) -> None:
        self._oracle, self._norm = oracle, oracle.search.norm
        self.rows, self._eps, self.points = rows, eps, oracle.search.images[rows]
        entries = oracle.search.images[0].numel()
        self._longest = (eps * entries ** (1 / 2 - 1 / max(self._norm.order, 2))).to(self.points.dtype)
        # A change of less than a level would be rounded away before it is sent.
        least = _LEVEL * entries**0.5 if oracle.search.model.eight_bit else 0
        self._probe = self._longest.clamp_max(probe).clamp_min(least)

    def drop_finished(self) -> Tensor:
        """Keep the images that stand and can afford a pair of queries, and say which they were."""
        kept = self._oracle.going(self.rows, self._eps, 2)
        if not kept.all():
            self.rows, self._eps, self.points = self.rows[kept], self._eps[kept], self.points[kept]
            self._probe, self._longest = self._probe[kept], self._longest[kept]
        return kept

    def slope(self, ahead: Tensor, behind: Tensor) -> Tensor:
        """How much more the odds of a failure grow along one direction than along the other, per unit of length.

        Both trial points lie inside the ball, so that either may be the failure and no query is spent on checking.
        """
        search, lengths = self._oracle.search, self._probe
        trials = [self._moved(way, lengths / way.flatten(1).norm(dim=1)) for way in (ahead, behind)]
        rows = self.rows.repeat(2)
        odds = search.goal[rows].log_odds(self._oracle.ask(rows, torch.cat(trials))).view(2, -1)
        rise = (odds[0] - odds[1]).nan_to_num(0, 0, 0).to(lengths)
        # Rounded scores hide a short probe.
        self._probe = (2 * lengths).minimum(self._longest).maximum(lengths).where(rise == 0, lengths)
        return per_image(rise / lengths, ahead)

    def step(self, gradient: Tensor, share: float) -> None:
        """Move by this share of eps."""
        self.points = self._moved(self._norm.steepest(gradient), share * self._eps)

    def _moved(self, direction: Tensor, factor: Tensor) -> Tensor:
        points = torch.addcmul(self.points, direction, per_image(factor, direction))
        return self._norm.project(points, self._oracle.search.images[self.rows], self._eps)
