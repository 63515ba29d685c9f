"""What the kinds are built from. Random numbers come from a CPU generator, so that every device gets the same."""

import math

import torch
from scipy.fft import next_fast_len
from torch import Generator, Tensor
from torch.nn import functional

from brinell.core.batch import to_grey


def uniform(like: Tensor, dice: Generator, *shape: int, low: float = 0, high: float = 1) -> Tensor:
    return torch.empty(shape).uniform_(low, high, generator=dice).to(like)


def normal(like: Tensor, dice: Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=dice).to(like)


def draw_each(images: Tensor, dice: Generator, low: float = 0, high: float = 1) -> Tensor:
    return uniform(images, dice, len(images), 1, 1, 1, low=low, high=high)


def grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    return to_grey(images)


def paint(images: Tensor, *rgb: float) -> Tensor:
    """A colour that broadcasts over these images: its grey, unless they have three channels."""
    colour = images.new_tensor(rgb).view(1, 3, 1, 1)
    return colour if images.shape[1] == 3 else grey(colour)


def coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's x as a row and y as a column, in pixels from the centre."""
    y, x = (torch.arange(side).to(images) - (side - 1) / 2 for side in images.shape[2:])
    return x[None], y[:, None]


def turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Coordinates along and across a direction."""
    cos, sin = angle.cos(), angle.sin()
    return x * cos + y * sin, y * cos - x * sin


def resized(images: Tensor, height: int, width: int) -> Tensor:
    if images.shape[2:] == (height, width):
        return images
    return functional.interpolate(images, (height, width), mode="bilinear", antialias=True)


def sampled(images: Tensor, x: Tensor, y: Tensor, padding: str) -> Tensor:
    """Read the images at places given as in `coordinates`."""
    count, _, height, width = images.shape
    grid = torch.stack([x * (2 / width), y * (2 / height)], -3).view(-1, 2, height, width).permute(0, 2, 3, 1)
    return functional.grid_sample(images, grid.expand(count, -1, -1, -1), padding_mode=padding, align_corners=False)


def convolved(images: Tensor, kernels: Tensor) -> Tensor:
    """With one kernel of odd sides for all images or one for each, and the edge pixels extended."""
    (height, width), (tall, wide) = images.shape[2:], (side // 2 for side in kernels.shape[2:])
    rows, columns = (next_fast_len(side, real=True) for side in (height + 2 * tall, width + 2 * wide))
    padded = functional.pad(images, (wide, columns - width - wide, tall, rows - height - tall), mode="replicate")
    spectrum = torch.fft.rfft2(padded).mul_(torch.fft.rfft2(kernels, (rows, columns)))
    whole: Tensor = torch.fft.irfft2(spectrum, (rows, columns))
    return whole[:, :, 2 * tall : 2 * tall + height, 2 * wide : 2 * wide + width]


def trailed(images: Tensor, degrees: Tensor, sigma: float, length: int) -> Tensor:
    """Smear each image along its own angle, with weights that fall as one half of a Gaussian."""
    steps = torch.arange(length)
    weights = torch.softmax(-0.5 * (steps / max(sigma, 0.01)) ** 2, 0).tolist()
    angles = degrees.cpu().view(-1, 1).deg2rad()
    downs, rights = ((steps * part).round().long() for part in (angles.sin(), angles.cos()))
    (height, width), tall, wide = images.shape[2:], int(downs.abs().max()), int(rights.abs().max())
    padded = functional.pad(images, (wide, wide, tall, tall), mode="replicate")
    result = torch.zeros_like(images)
    for target, source, tops, lefts in zip(result, padded, downs + tall, rights + wide, strict=True):
        for weight, top, left in zip(weights, tops.tolist(), lefts.tolist(), strict=True):
            if weight > 1e-4:
                target.add_(source[:, top : top + height, left : left + width], alpha=weight)
    return result.div_(sum(weight for weight in weights if weight > 1e-4))


def zoomed(images: Tensor, factor: float) -> Tensor:
    """Enlarge the centre to the whole size."""
    height, width = images.shape[2:]
    tall, wide = math.ceil(height / factor), math.ceil(width / factor)
    size = max(round(tall * factor), height), max(round(wide * factor), width)
    larger = functional.interpolate(_centre(images, tall, wide), size, mode="bilinear", align_corners=True)
    return _centre(larger, height, width)


def _centre(images: Tensor, height: int, width: int) -> Tensor:
    top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
    return images[:, :, top : top + height, left : left + width]


def fractal(images: Tensor, dice: Generator, decay: float) -> Tensor:
    """A cloud in [0, 1] for each image, by the diamond-square method. A larger decay is smoother."""
    count, _, height, width = images.shape
    corners = images.new_zeros(count, 1, 1, 1)
    for level in range(max(max(height, width) - 1, 1).bit_length()):
        side, roughness = 2**level, decay ** (-2 * level)
        noise = uniform(images, dice, 3, count, 1, side, side, low=-roughness, high=roughness)
        across, down = corners + corners.roll(-1, 3), corners + corners.roll(-1, 2)
        centres = noise[0].add_(across + across.roll(-1, 2), alpha=0.25)
        finer = images.new_empty(count, 1, 2 * side, 2 * side)
        finer[..., ::2, ::2], finer[..., 1::2, 1::2] = corners, centres
        finer[..., ::2, 1::2] = noise[1].add_(across + centres + centres.roll(1, 2), alpha=0.25)
        finer[..., 1::2, ::2] = noise[2].add_(down + centres + centres.roll(1, 3), alpha=0.25)
        corners = finer
    corners -= corners.amin((2, 3), keepdim=True)
    return corners[:, :, :height, :width] / peak(corners)


def peak(images: Tensor) -> Tensor:
    """Each image's largest value, safe to divide by."""
    return images.amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
