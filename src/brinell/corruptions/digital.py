"""Compression and lost resolution."""

import io
import math
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Generator, Tensor
from torch.nn import functional

from brinell.corruptions.line_maps import bicubic

_RESAVE_QUALITY = 50
_BLOCK = 16


def jpeg(images: Tensor, _: Generator, loss: float) -> Tensor:
    return _saved(images, round(100 - loss))


def jpeg_recompression(images: Tensor, dice: Generator, saves: float) -> Tensor:
    """Each save has another block grid, as after a crop or a screenshot. On the same grid it would change little."""
    height, width = images.shape[2:]
    for done in range(math.ceil(saves)):
        top, left = torch.randint(_BLOCK, (2,), generator=dice).tolist()
        shifted = functional.pad(images, (left, 0, top, 0), mode="replicate")
        again = _saved(shifted, _RESAVE_QUALITY)[:, :, -height:, -width:]
        images = images.lerp(again, min(saves - done, 1))
    return images


def _saved(images: Tensor, quality: int) -> Tensor:
    """The codec is so quick that the copies around it count, so Pillow gets whole planes and skips its file reader."""
    mode, (height, width) = "RGB" if images.shape[1] == 3 else "L", images.shape[2:]
    scaled = images.mul(255).round_().contiguous()
    levels = scaled.cpu().numpy().astype(np.uint8)
    for planes in levels.reshape(-1, len(mode), height, width):
        file, bands = io.BytesIO(), [Image.frombuffer("L", (width, height), plane) for plane in planes]
        (picture := Image.merge(mode, bands)).save(file, "JPEG", quality=quality)
        picture.frombytes(file.getvalue(), "jpeg", mode, "")
        for plane, band in zip(planes, mode, strict=True):
            plane[:] = np.frombuffer(picture.tobytes("raw", band), np.uint8).reshape(height, width)
    return scaled.copy_(torch.from_numpy(levels)).div_(255)


def low_resolution(images: Tensor, _: Generator, lost: float) -> Tensor:
    """Taken with fewer pixels, and enlarged. Bilinear resizing would blur even where hardly a pixel is lost."""
    height, width = images.shape[2:]
    return bicubic(bicubic(images, _kept(height, lost), _kept(width, lost)).clamp_(0, 1), height, width)


def pixelate(images: Tensor, _: Generator, lost: float) -> Tensor:
    count, channels, height, width = images.shape
    tall, wide = _kept(height, lost), _kept(width, lost)
    # Whole rows are cheap to average and to copy, so the columns are handled while there are few rows.
    starts, row_cells = _cells(height, tall, count * channels, images.device)
    rows = images.reshape(-1, width)
    means = functional.embedding_bag(torch.arange(len(rows), device=rows.device), rows, starts, mode="mean")
    starts, column_cells = _cells(width, wide, 1, images.device)
    means = functional.embedding_bag(torch.arange(width, device=rows.device), means.T.contiguous(), starts, mode="mean")
    return means.index_select(0, column_cells).T.contiguous().index_select(0, row_cells).view(images.shape)


def _kept(side: int, lost: float) -> int:
    return max(int(side * (1 - lost) + 1e-6), 1)


@lru_cache(8)
def _cells(side: int, cells: int, planes: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For the lines of stacked planes: where each cell starts, and the cell that each line shows."""
    starts = (2 * torch.arange(cells * planes, device=device) * side + cells) // (2 * cells)
    return starts, (2 * torch.arange(side * planes, device=device) + 1) * cells // (2 * side)
