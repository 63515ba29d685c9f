"""Find images that show the same picture, although one was saved again, resized or brightened.

Thumbnails are compared by what is left after blur and a tone curve are allowed for. Digits and forms
look alike without being copies, so a pair must also be far closer than the image is to its other neighbours.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from brinell.core.batch import to_grey

_SIDE, _COLOUR_SIDE = 24, 12
_LEAST_CONTRAST = 1e-3
_LEAST_CORRELATION, _MOST_COLOUR_CHANGE = 0.9, 0.25
# A difference is a share of the contrast. Up to the first, a pair must be twice as close as the
# yardstick neighbour; up to the second, five times.
_CLOSE, _FARTHEST = 0.09, 0.15
_CLOSE_RATIO, _FARTHEST_RATIO = 2, 5
# Not the nearest, which may be one more copy.
_YARDSTICK = 4
_CHUNK = 256


class Thumbnails(NamedTuple):
    grey: Tensor
    colour: Tensor
    shape: Tensor
    """The grey one as a vector of mean 0 and length 1; all 0 for a flat image."""

    @classmethod
    def of(cls, images: Tensor) -> "Thumbnails":
        small = _shrunk(images.float(), _SIDE).cpu()
        grey = to_grey(small) if small.shape[1] == 3 else small
        flat = grey.flatten(1).std(1, correction=0, keepdim=True) < _LEAST_CONTRAST
        return cls(grey, _shrunk(small, _COLOUR_SIDE).flatten(1), _unit(grey).masked_fill(flat, 0))

    @classmethod
    def joined(cls, parts: list["Thumbnails"]) -> "Thumbnails":
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))


def near_copies(ours: Thumbnails, theirs: Thumbnails) -> Iterator[tuple[int, int, float]]:
    """For each of our images that they have a copy of: its index, the copy's, and their difference."""
    correlations, nearest = (ours.shape @ theirs.shape.T).max(1)
    for rows in (correlations > _LEAST_CORRELATION).nonzero()[:, 0].split(_CHUNK):
        rows = rows[(ours.colour[rows] - theirs.colour[nearest[rows]]).abs().amax(1) < _MOST_COLOUR_CHANGE]
        if not len(rows):
            continue
        differences = _difference(ours.grey[rows], theirs.grey[nearest[rows]])
        rows, differences = rows[differences < _FARTHEST], differences[differences < _FARTHEST]
        if len(rows):
            ratio = torch.where(differences < _CLOSE, _CLOSE_RATIO, _FARTHEST_RATIO)
            apart = differences * ratio < _yardstick(ours, theirs, rows)
            yield from zip(*(each[apart].tolist() for each in (rows, nearest[rows], differences)), strict=True)


def _yardstick(ours: Thumbnails, theirs: Thumbnails, rows: Tensor) -> Tensor:
    """How far each of these images is from a near neighbour in either set, besides itself and its match."""
    correlations = torch.cat([ours.shape[rows] @ each.shape.T for each in (ours, theirs)], 1)
    if correlations.shape[1] <= 2:
        return torch.full((len(rows),), torch.inf)
    index, count = correlations.topk(min(2 + _YARDSTICK, correlations.shape[1])).indices[:, -1], len(ours.grey)
    own, other = ours.grey[index.clamp_max(count - 1)], theirs.grey[(index - count).clamp_min(0)]
    return _difference(ours.grey[rows], torch.where((index < count).view(-1, 1, 1, 1), own, other))


def _difference(first: Tensor, second: Tensor) -> Tensor:
    middle = (first + second) / 2
    padded = functional.pad(middle, (1, 1, 1, 1), mode="replicate")
    across = padded[..., :-2] + 2 * padded[..., 1:-1] + padded[..., 2:]
    blurred = (across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]) / 16
    allowed = torch.stack([_unit(change) for change in (blurred - middle, middle, middle.square())], 1)
    gap = (_unit(first) - _unit(second))[:, None]
    # The small ridge serves two-tone images, whose square is nothing new.
    amounts = torch.linalg.solve(allowed @ allowed.mT + 1e-4 * torch.eye(3), allowed @ gap.mT)
    return torch.as_tensor((gap - amounts.mT @ allowed).norm(dim=(1, 2)))


def _shrunk(images: Tensor, side: int) -> Tensor:
    size = [min(side, length) for length in images.shape[2:]]
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


def _unit(images: Tensor) -> Tensor:
    values = images.flatten(1)
    return functional.normalize(values - values.mean(1, keepdim=True))
