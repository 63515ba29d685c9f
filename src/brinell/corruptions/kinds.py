"""The corruptions. Each takes NCHW images in [0, 1] and a strength that is not 0."""

import io
import math

import numpy as np
import torch
from PIL import Image
from torch import Generator, Tensor

from brinell.core.batch import to_bytes


def brightness(images: Tensor, change: float, _: Generator) -> Tensor:
    return images * (1 + change)


def gaussian_blur(images: Tensor, sigma: float, _: Generator) -> Tensor:
    down, across = (_blur_matrix(side, sigma).to(images) for side in images.shape[2:])
    return down @ images @ across.T


def _blur_matrix(side: int, sigma: float) -> Tensor:
    """Blur along one axis, with the edge pixels extended. A matrix is faster than a wide kernel."""
    reach = math.ceil(4 * sigma)
    offsets = torch.arange(-reach, reach + 1)
    kernel = torch.softmax(-0.5 * (offsets.double() / sigma) ** 2, 0)
    sources = (torch.arange(side)[:, None] + offsets).clamp(0, side - 1)
    return kernel.new_zeros(side, side).scatter_add_(1, sources, kernel.expand(side, -1))


def occlusion(images: Tensor, area: float, generator: Generator) -> Tensor:
    """One block of a random colour, at a random place wholly inside the image."""
    count, channels, height, width = images.shape
    draws = torch.rand(count, 2 + channels, generator=generator).to(images)
    tall = max(round(height * math.sqrt(area)), 1)
    wide = min(round(area * height * width / tall), width)
    rows, columns = _span(draws[:, 0], height, tall), _span(draws[:, 1], width, wide)
    return torch.where(rows[:, None, :, None] & columns[:, None, None, :], draws[:, 2:, None, None], images)


def _span(place: Tensor, length: int, side: int) -> Tensor:
    offset = torch.arange(length, device=place.device) - (place[:, None] * (length - side)).round()
    return (offset >= 0) & (offset < side)


def jpeg(images: Tensor, loss: float, _: Generator) -> Tensor:
    decoded = []
    for image in images.cpu():
        file = io.BytesIO()
        Image.fromarray(to_bytes(image)).save(file, "JPEG", quality=round(100 - loss))
        decoded.append(np.atleast_3d(np.asarray(Image.open(file))))
    return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2).contiguous().to(images) / 255


def gaussian_noise(images: Tensor, sigma: float, generator: Generator) -> Tensor:
    return images + sigma * torch.randn(images.shape, generator=generator).to(images)
