"""The part of an image that one query changes.

A network treats every place alike, so the effects of one small edit that is repeated all over the image add up.
"""

import torch
from torch import Tensor

from brinell.attacks.outsider.scores.chooser import Trait

SQUARE, PLACED_SQUARE, DOTS, LINES = range(4)
SHAPES = Trait.unordered([1.2, 1.2, 1, 0.4], 0.15)
CHANNELS = Trait.unordered([3, 1], 0.4)
"""All of them, or one."""

_SPACINGS = (8, 12, 16, 16, 24)
# A square may start this share of its side beyond the edge, and is pushed back; else edges would rarely change.
_OVERHANG = 0.25


def regions(
    like: Tensor, shares: Tensor, shapes: Tensor, one_channel: Tensor, places: Tensor, generator: torch.Generator
) -> Tensor:
    """Ones and zeros for each image of `like`, which cover about this share of its values. A share of 1 is all.

    `places` holds how far down, and how far across, a placed square lies; the other lies anywhere.
    """
    count, channels, height, width = like.shape
    one_channel = one_channel.bool() & (shares * channels < 1)
    shares = (shares * channels).where(one_channel, shares)
    channel = torch.randint(channels, (count, 1), generator=generator) == torch.arange(channels)
    spacing = torch.tensor(_SPACINGS)[torch.randint(len(_SPACINGS), (count,), generator=generator)]
    downward = torch.rand(count, generator=generator) < 0.5
    places = places.where(shapes == PLACED_SQUARE, torch.rand(places.shape, generator=generator))
    square, spans = (shapes == SQUARE) | (shapes == PLACED_SQUARE), []
    for length, along, place in zip((height, width), (downward, ~downward), places, strict=True):
        share = shares.sqrt().where(shapes != LINES, shares.masked_fill(along, 1))[:, None]
        repeated = _repeated(share, spacing.clamp_max(max(length // 2, 1))[:, None], length, generator)
        spans.append(_once(share, place[:, None], length).where(square[:, None], repeated).to(like))
    chosen = (channel | ~one_channel[:, None]).to(like)
    return chosen[:, :, None, None] * spans[0][:, None, :, None] * spans[1][:, None, None, :]


def _once(share: Tensor, place: Tensor, length: int) -> Tensor:
    side = (share * length).round().clamp(1, length)
    start = place * (length - side + 1 + 2 * _OVERHANG * side) - _OVERHANG * side
    offsets = torch.arange(length) - start.floor().clamp_min(0).minimum(length - side)
    return (offsets >= 0) & (offsets < side)


def _repeated(share: Tensor, spacing: Tensor, length: int, generator: torch.Generator) -> Tensor:
    start = (torch.rand(share.shape, generator=generator) * spacing).long()
    return (torch.arange(length) + start) % spacing < (share * spacing).round().clamp_min(1)
