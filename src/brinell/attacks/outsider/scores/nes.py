"""NES (Ilyas et al. 2018): estimate the gradient from random pairs of queries, and take a step."""

import math

import torch
from torch import Tensor

from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.climb import Climb

# The published pairs for each step, and the values in an ImageNet photo. Smaller images need fewer.
_PAIRS, _VALUES = 50, 3 * 224 * 224


def nes(oracle: Oracle, rows: Tensor, eps: Tensor, *, pairs: int | None, probe: float, step: float) -> None:
    """`probe` is the L2 length of a trial change, and `step` a share of eps."""
    pairs = pairs or math.ceil(_PAIRS * math.sqrt(oracle.search.images[0].numel() / _VALUES))
    climb = Climb(oracle, rows, eps, probe)
    while len(climb.rows):
        gradient = torch.zeros_like(climb.points)
        for _ in range(pairs):
            gradient = gradient[climb.drop_finished()]
            if not len(gradient):
                return
            noise = torch.randn(gradient.shape, generator=oracle.search.generator).to(gradient)
            gradient.addcmul_(noise, climb.slope(noise, -noise))
        climb.step(gradient, step)
