"""Bandits with priors (Ilyas et al. 2019): mend a coarse estimate of the gradient with each two queries."""

import torch
from torch import Tensor
from torch.nn import functional

from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.climb import Climb
from brinell.core.norms import NORMS

_MEMORY = 0.9


def bandits(oracle: Oracle, rows: Tensor, eps: Tensor, *, tiles: int, probe: float, step: float) -> None:
    """The estimate has `tiles` cells a side. `probe` is the L2 length of a trial change, and `step` a share of eps.

    The paper's fixed learning rate suits one scale of loss. Here a slope counts in units of the recent ones.
    """
    climb, size = Climb(oracle, rows, eps, probe), oracle.search.images.shape[2:]
    # Exponentiated gradients on [-1, 1] are plain sums of this, read through tanh.
    evidence = climb.points.new_zeros(*climb.points.shape[:2], *(min(tiles, side) for side in size))
    power, count = evidence.new_zeros(len(rows), 1, 1, 1), 0.0
    while (kept := climb.drop_finished()).any():
        evidence, power = evidence[kept], power[kept]
        noise = NORMS["l2"].unit(torch.randn(evidence.shape, generator=oracle.search.generator).to(evidence))
        estimate = evidence.tanh()
        slope = climb.slope(*(functional.interpolate(way, size) for way in (estimate + noise, estimate - noise)))
        power, count = _MEMORY * power + slope.square(), _MEMORY * count + 1
        evidence.addcmul_(noise, (slope / (power / count).sqrt()).nan_to_num(0, 0, 0))
        climb.step(functional.interpolate(evidence.tanh(), size), step)
