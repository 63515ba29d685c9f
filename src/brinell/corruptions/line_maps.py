"""Blur and resizing as matrices that make each row or column from those near it. That beats a wide kernel."""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_LINES_PER_BLOCK = 32

_Blocks = list[tuple[slice, Tensor]]
"""A matrix without most of its zeros: for each block of new lines, the old lines that it reads and their weights."""


def smoothed(images: Tensor, sigma: float, *, mirror: bool = False) -> Tensor:
    """A Gaussian blur, with the edge pixels extended or the image mirrored."""
    return _mapped(images, *(_blur(side, sigma, mirror, images.device) for side in images.shape[2:]))


def bicubic(images: Tensor, height: int, width: int) -> Tensor:
    """As torch's interpolate with antialiasing, which is slow on a CPU."""
    sides = zip(images.shape[2:], (height, width), strict=True)
    return _mapped(images, *(_bicubic(old, new, images.device) for old, new in sides))


def _mapped(images: Tensor, down: _Blocks, across: _Blocks) -> Tensor:
    images = torch.cat([images[..., old] @ weights.to(images).T for old, weights in across], 3)
    return torch.cat([weights.to(images) @ images[:, :, old] for old, weights in down], 2)


@lru_cache(8)
def _blur(side: int, sigma: float, mirror: bool, device: torch.device) -> _Blocks:
    reach = math.ceil(4 * sigma)
    offsets = torch.arange(-reach, reach + 1)
    kernel = torch.softmax(-0.5 * (offsets.double() / max(sigma, 0.01)) ** 2, 0)
    # Denormal products would slow the matrix product many times over.
    kernel = functional.threshold(kernel, 1e-12, 0)
    sources = torch.arange(side)[:, None] + offsets
    sources = torch.minimum(sources % (2 * side), (-1 - sources) % (2 * side)) if mirror else sources.clamp(0, side - 1)
    return _in_blocks(kernel.new_zeros(side, side).scatter_add_(1, sources, kernel.expand(side, -1)).float(), device)


@lru_cache(8)
def _bicubic(old: int, new: int, device: torch.device) -> _Blocks:
    matrix = functional.interpolate(torch.eye(old)[None, None], (new, old), mode="bicubic", antialias=True)
    return _in_blocks(matrix[0, 0], device)


def _in_blocks(matrix: Tensor, device: torch.device) -> _Blocks:
    blocks = []
    for weights in matrix.split(_LINES_PER_BLOCK):
        first, last = map(int, weights.any(0).nonzero().aminmax())
        blocks.append((slice(first, last + 1), weights[:, first : last + 1].to(device, copy=True)))
    return blocks
