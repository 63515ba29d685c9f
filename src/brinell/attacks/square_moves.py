"""Square's first points and proposals in each norm. A change is measured in units of eps."""

import functools
import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from brinell.core.norms import L1, Linf, per_image
from brinell.core.search import Search

_TILES_PER_SIDE = 5
_SMALLEST_BUMP = 3
_TINY = 1e-30
# Beyond the L1 ball, the projection keeps only a bump's peak. Sparse changes are the strong ones there.
_L1_FIRST_EXCESS, _L1_EXCESS = 6, 3


class Moves(ABC):
    def __init__(self, search: Search) -> None:
        self._norm, self._generator, self._device = search.norm, search.generator, search.images.device
        _, self._channels, self._height, self._width = search.images.shape

    @abstractmethod
    def first(self, images: Tensor, eps: Tensor) -> Tensor: ...

    @abstractmethod
    def next(self, change: Tensor, area: float, images: Tensor, eps: Tensor) -> Tensor:
        """The change with one square redrawn, which covers the share `area` of the image."""

    def _side(self, area: float) -> int:
        return max(round(math.sqrt(area * self._height * self._width)), 1)

    def _random_square(self, count: int, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """A mask, and each pixel's row and column counted from the square's corner."""
        down = self._random_offsets(count, self._height, side)[:, None, :, None]
        across = self._random_offsets(count, self._width, side)[:, None, None, :]
        return ((down >= 0) & (down < side)) & ((across >= 0) & (across < side)), down, across

    def _random_offsets(self, count: int, length: int, side: int) -> Tensor:
        start = torch.randint(max(length - side, 0) + 1, (count, 1), generator=self._generator)
        return torch.arange(length, device=self._device) - start.to(self._device, non_blocking=True)

    def _random_bits(self, *shape: int) -> Tensor:
        return torch.randint(2, shape, generator=self._generator, dtype=torch.int8).to(self._device, non_blocking=True)

    def _random_signs(self, *shape: int) -> Tensor:
        return 2 * self._random_bits(*shape) - 1


class Corners(Moves):
    """L-inf: start from vertical stripes, and give a square one sign per channel."""

    def first(self, images: Tensor, eps: Tensor) -> Tensor:
        return self._random_signs(len(images), self._channels, 1, self._width).to(images).repeat(1, 1, self._height, 1)

    def next(self, change: Tensor, area: float, images: Tensor, eps: Tensor) -> Tensor:
        square, _, _ = self._random_square(len(change), self._side(area))
        signs = self._random_signs(len(change), self._channels, 1, 1).to(change)
        differs = (change - signs).abs_().mul_(square).sum((1, 2, 3), keepdim=True) > 0
        return signs.where(differs, -signs).where(square, change)


class Bumps(Moves):
    """L2 and L1: start from tiles of bumps, and move the mass of one square into a bump in another."""

    def first(self, images: Tensor, eps: Tensor) -> Tensor:
        side = max(min(self._height, self._width) // _TILES_PER_SIDE, 1)
        down, across = self._height // side, self._width // side
        tiles = self._bumps(side, images)[self._random_bits(len(images), 1, down, across).long()]
        tiles = tiles * self._random_signs(len(images), self._channels, down, across, 1, 1)
        change = tiles.transpose(3, 4).reshape(len(images), self._channels, down * side, across * side)
        below, beside = self._height - down * side, self._width - across * side
        change = functional.pad(change, (beside // 2, beside - beside // 2, below // 2, below - below // 2))
        return self._inside(self._norm.unit(change) * self._excess(_L1_FIRST_EXCESS), images, eps)

    def next(self, change: Tensor, area: float, images: Tensor, eps: Tensor) -> Tensor:
        count, order = len(change), self._norm.order
        side = min(max(self._side(area), _SMALLEST_BUMP) | 1, self._height, self._width)
        filled, down, across = self._random_square(count, side)
        both = filled | self._random_square(count, side)[0]
        turned = self._random_bits(count, 1, 1, 1).long()
        bump = self._bumps(side, change)[turned, down.clamp(0, side - 1), across.clamp(0, side - 1)] * filled
        refill = bump * self._random_signs(count, self._channels, 1, 1) + self._unit_channels(change * filled)

        mass = change.abs() ** order
        unused = (1 - mass.sum((1, 2, 3), keepdim=True)).clamp_min(0) / self._channels
        size = ((mass * both).sum((2, 3), keepdim=True) + unused) ** (1 / order) * self._excess(_L1_EXCESS)
        return self._inside(torch.addcmul(change * ~both, self._unit_channels(refill), size), images, eps)

    def _bumps(self, side: int, like: Tensor) -> Tensor:
        return _bump_pair(side, self._norm.order, like.dtype, like.device)

    def _excess(self, in_l1: float) -> float:
        return in_l1 if isinstance(self._norm, L1) else 1

    def _unit_channels(self, change: Tensor) -> Tensor:
        sizes = self._norm.size(change.flatten(0, 1)).clamp_min(_TINY)
        return change / sizes.view(len(change), self._channels, 1, 1)

    def _inside(self, change: Tensor, images: Tensor, eps: Tensor) -> Tensor:
        radius = per_image(eps, images)
        return (self._norm.project(torch.addcmul(images, change, radius), images, eps) - images) / radius.clamp_min(
            _TINY
        )


def moves_for(search: Search) -> Moves:
    return Corners(search) if isinstance(search.norm, Linf) else Bumps(search)


@functools.lru_cache(maxsize=32)
def _bump_pair(side: int, order: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A peak above a trough at size 1, and its transpose."""
    bump = torch.cat([_peak(side // 2, side, order), -_peak(side - side // 2, side, order)])
    return torch.stack([bump, bump.T]).div(bump.norm(order)).to(device, dtype)


def _peak(height: int, width: int, order: float) -> Tensor:
    """Nested rectangles, of which the j-th from the centre adds 1/j^2 in L2 and 1/j^4 in L1."""
    down, across = ((torch.arange(length) - length // 2).abs() for length in (height, width))
    layers = torch.arange(1, max(height, width) // 2 + 2).pow(-4 / order)
    peak = layers.flip(0).cumsum(0).flip(0)[down[:, None].maximum(across)]
    return peak.div(peak.norm(order))
