"""Bandits with priors (Ilyas et al. 2019): keep a coarse estimate of the gradient, and mend it with two queries a step."""

import torch
from torch import Tensor
from torch.nn import functional

from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.slopes import Climb


def bandits(
    oracle: Oracle,
    rows: Tensor,
    eps: Tensor,
    *,
    tiles: int = 50,
    exploration: float = 1.0,
    rate: float = 100.0,
    probe: float = 0.1,
    step: float = 0.2,
) -> None:
    """The estimate has `tiles` cells a side. `probe` is the L2 length of a trial change, and `step` a share of eps."""
    climb, size = Climb(oracle, rows, eps, probe), oracle.search.images.shape[2:]
    # Exponentiated gradients on [-1, 1] are plain sums of these, read through tanh.
    evidence = climb.points.new_zeros(*climb.points.shape[:2], *(min(tiles, side) for side in size))
    while len(evidence := evidence[climb.drop_finished()]):
        noise = torch.randn(evidence.shape, generator=oracle.search.generator).to(evidence) / evidence[0].numel() ** 0.5
        ways = (functional.interpolate(evidence.tanh() + sign * exploration * noise, size) for sign in (1, -1))
        evidence.addcmul_(noise, climb.slope(*ways), value=rate)
        climb.step(functional.interpolate(evidence.tanh(), size), step)
