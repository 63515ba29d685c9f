"""Sensor noise."""

from functools import lru_cache

import numpy as np
import torch
from scipy import special
from torch import Generator, Tensor

from brinell.corruptions.tools import normal, uniform

_QUANTILES = 2048
# From this many photons at white, Poisson noise is as good as Gaussian.
_MANY_PHOTONS = 1000


def gaussian_noise(images: Tensor, dice: Generator, sigma: float) -> Tensor:
    return normal(images, dice, *images.shape).mul_(sigma).add_(images)


def speckle_noise(images: Tensor, dice: Generator, sigma: float) -> Tensor:
    return normal(images, dice, *images.shape).mul_(sigma).add_(1).mul_(images)


def impulse_noise(images: Tensor, dice: Generator, share: float) -> Tensor:
    draws = uniform(images, dice, *images.shape)
    # 1 for salt and -1 for pepper, which the final clamp turns into white and black.
    return draws.sub_(0.5).div_(max(0.5 - share / 2, 1e-9)).trunc_().add_(images)


def shot_noise(images: Tensor, dice: Generator, sigma: float) -> Tensor:
    """Poisson noise whose standard deviation at white is sigma."""
    if sigma**2 * _MANY_PHOTONS < 1:
        return normal(images, dice, *images.shape).mul_(images.sqrt()).mul_(sigma).add_(images)
    places = torch.randint(_QUANTILES, images.shape, generator=dice, dtype=torch.int32).to(images.device)
    places.add_(images.mul(255).round_().int(), alpha=_QUANTILES)
    return _poisson_table(sigma**-2).to(images).index_select(0, places.flatten()).view(images.shape)


@lru_cache(8)
def _poisson_table(photons: float) -> Tensor:
    """Quantiles of the noisy value for each 8-bit level. Looking one up is far faster than drawing it."""
    counts = np.arange(int(photons + 5 * photons**0.5) + 6)
    below = special.pdtr(counts, np.linspace(0, photons, 256)[:, None])
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return torch.from_numpy(np.concatenate([np.searchsorted(row, shares) for row in below]) / photons).float()
