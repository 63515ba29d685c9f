"""Exposure, colour, glare and things in the way."""

import math

import numpy as np
import torch
from torch import Generator, Tensor

from brinell.corruptions.tools import coordinates, draw_each, paint, turned, uniform

_TINY = 1e-12


def brightness(images: Tensor, _: Generator, change: float) -> Tensor:
    return images * (1 + change)


def additive_brightness(images: Tensor, _: Generator, added: float) -> Tensor:
    """Add to the value of HSV. Hue and saturation stay, so the channels scale together."""
    lifted = images + _TINY
    value = lifted.amax(1, keepdim=True)
    return lifted.mul_((value + added).clamp_(0, 1).div_(value))


def contrast(images: Tensor, _: Generator, lost: float) -> Tensor:
    return images.lerp(images.mean((2, 3), keepdim=True), lost)


def saturate(images: Tensor, _: Generator, change: float, added: float = 0) -> Tensor:
    """Scale the saturation of HSV, and add to it."""
    if images.shape[1] != 3:
        return images.clone()
    value = images.amax(1, keepdim=True)
    shortfall = value - images
    chroma = shortfall.amax(1, keepdim=True)
    wanted = torch.minimum(chroma * (1 + change) + added * value, value)
    # HSV takes the hue of grey to be red.
    shortfall[:, 1:] += _TINY
    return value - shortfall.mul_(wanted.div_(chroma + _TINY))


def glare(images: Tensor, dice: Generator, area: float) -> Tensor:
    """A lamp's reflection: a burnt-out oval with a halo and faint rays. `area` is at least half washed out."""
    height, width = images.shape[2:]
    x, y = coordinates(images)
    x, y = x - width * draw_each(images, dice, -0.3, 0.3), y - height * draw_each(images, dice, -0.3, 0.3)
    along, across = turned(x, y, draw_each(images, dice, 0, math.pi))
    stretch = draw_each(images, dice, 1, 1.5)
    bearing = torch.atan2(across, along)
    rays = torch.zeros_like(bearing)
    for count in (6, 11, 17):
        rays += draw_each(images, dice, 0, math.tau).add(bearing, alpha=count).cos_()
    distance = along.div_(stretch).hypot_(across.mul_(stretch)).add_(1e-3)
    distance.addcmul_(distance, rays.mul_((distance / _rank(distance, area)).clamp_(max=1.5).square_()), value=0.05)
    distance /= _rank(distance, area)
    dimming = distance.square().mul_(distance.sqrt()).mul_(1.5).add_(1)
    return images.lerp(images.new_ones(()), (1.25 * paint(images, 1.03, 1, 0.92) / dimming).clamp_(max=1))


def _rank(values: Tensor, share: float) -> Tensor:
    """The value of each image that this share of its pixels stay below. NumPy finds it far sooner than kthvalue."""
    flat = values.flatten(1).cpu().numpy()
    place = max(round(share * flat.shape[1]), 1) - 1
    return values.new_tensor(np.partition(flat, place)[:, place]).view(-1, 1, 1, 1)


def shadow(images: Tensor, dice: Generator, lost: float) -> Tensor:
    """A soft, slightly wavy edge near the middle, with one side in shade."""
    side = min(images.shape[2:])
    x, y = coordinates(images)
    along, across = turned(x / side, y / side, draw_each(images, dice, 0, math.tau))
    edge = draw_each(images, dice, -0.15, 0.15) + 0.05 * torch.sin(5 * along + draw_each(images, dice, 0, math.tau))
    return images * (1 - lost * torch.sigmoid((across - edge) * 70))


def occlusion(images: Tensor, dice: Generator, area: float) -> Tensor:
    """One block of a random colour, at a random place wholly inside the image."""
    count, channels, height, width = images.shape
    draws = uniform(images, dice, count, 2 + channels)
    tall = max(round(height * math.sqrt(area)), 1)
    wide = min(round(area * height * width / tall), width)
    rows, columns = _span(draws[:, 0], height, tall), _span(draws[:, 1], width, wide)
    return images.lerp(draws[:, 2:, None, None], rows[:, None, :, None] * columns[:, None, None, :])


def _span(place: Tensor, length: int, side: int) -> Tensor:
    offset = torch.arange(length, device=place.device) - (place[:, None] * (length - side)).round()
    return ((offset >= 0) & (offset < side)).to(place)
