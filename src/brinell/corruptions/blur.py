"""Blur from the lens, from movement and from glass."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from brinell.corruptions.line_maps import smoothed
from brinell.corruptions.tools import convolved, draw_each, trailed, zoomed

_ZOOM_STEPS = 12


def gaussian_blur(images: Tensor, _: Generator, sigma: float) -> Tensor:
    return smoothed(images, sigma)


def defocus_blur(images: Tensor, _: Generator, radius: float, softness: float | None = None) -> Tensor:
    """A disc whose rim pixels count in part or, as in the presets, a disc of whole pixels that is then blurred."""
    reach = math.ceil(radius) + 1
    offsets = torch.arange(-reach, reach + 1).to(images)
    distance = torch.hypot(offsets, offsets[:, None])[None, None]
    if softness is None:
        disc = (radius + 0.5 - distance).clamp(0, 1)
    else:
        disc = smoothed((distance <= radius).to(images), softness)
    return convolved(images, disc / disc.sum())


def motion_blur(images: Tensor, dice: Generator, sigma: float, radius: int | None = None) -> Tensor:
    length = math.ceil(3 * sigma) + 1 if radius is None else 2 * radius + 1
    return trailed(images, draw_each(images, dice, -45, 45), sigma, length)


def zoom_blur(images: Tensor, _: Generator, zoom: float, step: float | None = None) -> Tensor:
    steps = _ZOOM_STEPS if step is None else round(zoom / step)
    # The image counts twice: as itself, and as the first of the zooms.
    total = images * 2
    for index in range(1, steps + 1):
        total += zoomed(images, 1 + zoom * index / steps)
    return total.div_(steps + 2)


def glass_blur(images: Tensor, dice: Generator, sigma: float, reach: int, passes: int) -> Tensor:
    count, channels, height, width = images.shape
    sources = _scatter(dice, count, height, width, reach)
    for _ in range(passes - 1):
        sources = sources.take(_scatter(dice, count, height, width, reach))
    index = torch.from_numpy(sources).view(count, 1, -1) - torch.arange(count).view(-1, 1, 1) * height * width
    moved = smoothed(images, sigma).flatten(2).gather(2, index.to(images.device).expand(-1, channels, -1))
    return smoothed(moved.view(images.shape), sigma)


def _scatter(dice: Generator, count: int, height: int, width: int, reach: int) -> NDArray[np.int64]:
    """Where each pixel comes from after all were overwritten by a neighbour, one by one from the last."""
    places = np.arange(count * height * width)
    offsets = np.arange(-reach, reach)
    choices = (offsets[:, None] * width + offsets).ravel()
    picks = choices.take(torch.randint(len(choices), (count, height, width), generator=dice, dtype=torch.int32).numpy())
    inner = np.s_[:, reach + 1 : max(height - reach + 1, 0), reach + 1 : max(width - reach + 1, 0)]
    moves = np.zeros_like(picks)
    moves[inner] = picks[inner]
    return resolve_overwrites(places + moves.ravel())


def resolve_overwrites(neighbours: NDArray[np.int64]) -> NDArray[np.int64]:
    """A later neighbour was itself overwritten before it was read, so follow it. No pixel needs its own step."""
    later = neighbours > np.arange(len(neighbours))
    sources, following = neighbours.copy(), np.flatnonzero(later)
    reached = neighbours.take(following)
    while len(following):
        further = neighbours.take(reached)
        sources[following] = further
        going = np.flatnonzero(further > reached)
        following, reached = following.take(going), further.take(going)
    return sources
