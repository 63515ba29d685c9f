"""Rain, fog, snow, frost and splashes."""

import math

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

from brinell.corruptions import tools
from brinell.corruptions.frost_texture import WINDOW, frost_windows
from brinell.corruptions.line_maps import smoothed
from brinell.corruptions.tools import draw_each, grey, normal, paint, peak, resized, uniform

# Far and near drops: the share of the rain, a streak's length as a share of the side, its width in pixels, its opacity.
_RAIN_LAYERS = ((0.65, 0.06, 1.0, 0.45), (0.35, 0.15, 1.4, 0.75))
_RAIN_SIDE = 224
_WATER, _MUD = (175 / 255, 238 / 255, 238 / 255), (63 / 255, 42 / 255, 20 / 255)


def rain(images: Tensor, dice: Generator, cover: float) -> Tensor:
    """Slanted streaks over about this share of the area, under a duller sky."""
    count, _, height, width = images.shape
    shrink = min(_RAIN_SIDE / min(height, width), 1)
    tall, wide = round(height * shrink), round(width * shrink)
    # On a GPU, the streaks would be summed in another order each time.
    clear = images.new_ones(count, 1, tall, wide, device="cpu")
    slant = draw_each(clear, dice, math.radians(65), math.radians(115))
    for share, relative_length, thickness, opacity in _RAIN_LAYERS:
        length = max(relative_length * min(tall, wide), 2.5 * thickness**2)
        reach = math.ceil(length / 2)
        draws = uniform(clear, dice, count, 1, tall + 2 * reach, wide + 2 * reach)
        # Streaks fall independently, so this density leaves 1 - cover of the area free.
        density = -math.log1p(-cover) * share / (length * thickness)
        clear.addcmul_(clear, stamped(_streak(slant, length, thickness), draws, density).clamp_(max=1), value=-opacity)
    dull = images.lerp(paint(images, 0.42, 0.45, 0.5), 0.5 * cover)
    return dull.lerp_(paint(images, 0.88, 0.91, 0.96), 1 - resized(clear.to(images), height, width))


def _streak(slant: Tensor, length: float, thickness: float) -> Tensor:
    reach = math.ceil(length / 2)
    offsets = torch.arange(-reach, reach + 1).to(slant)
    along, across = tools.turned(offsets, offsets[:, None], slant)
    return (thickness / 2 + 0.5 - across.abs()).clamp(0, 1) * (1 - (2 * along / length) ** 4).clamp(min=0)


def stamped(streaks: Tensor, draws: Tensor, density: float) -> Tensor:
    """Each image's streak, wherever a draw is below the density. What spills over an edge lands in the cut margin."""
    side, (rows, columns) = streaks.shape[3], draws.shape[2:]
    weights, taps = streaks.flatten(1).topk(int(streaks.count_nonzero((1, 2, 3)).max()))
    drops = torch.from_numpy(np.flatnonzero(draws.numpy() < density))
    owners = drops // (rows * columns)
    places = (taps // side * columns + taps % side).index_select(0, owners).add_(drops[:, None])
    amounts = weights.index_select(0, owners).mul_(0.5 + draws.take(drops)[:, None] * 1e4 % 0.5)
    total = draws.new_zeros(draws.numel() + side * columns).scatter_add_(0, places.flatten(), amounts.flatten())
    return total[: draws.numel()].view_as(draws)[:, :, side - 1 :, side - 1 :]


def fog(images: Tensor, dice: Generator, thickness: float, decay: float = 2) -> Tensor:
    brightest = peak(images)
    return images.add(tools.fractal(images, dice, decay), alpha=thickness).mul_(brightest / (brightest + thickness))


def frost(images: Tensor, dice: Generator, weight: float, kept: float | None = None) -> Tensor:
    height, width = images.shape[2:]
    ice = frost_windows(len(images), dice, min(max(height, width), WINDOW)).to(images)
    ice = resized(ice, max(height, width), max(height, width))[:, :, :height, :width]
    # From a faint, dark pane to a thick white one.
    level, depth = draw_each(images, dice, 0.35, 0.85), draw_each(images, dice, 0.08, 0.16)
    tint = 1 + draw_each(images, dice) ** 2 * (paint(images, 0.7, 1.05, 1.2) - 1)
    layer = (ice * depth).add_(level).clamp_(0, 1) * (tint * weight)
    return layer.add_(images, alpha=1 - 0.55 * weight**1.5 if kept is None else kept)


def snow(
    images: Tensor,
    dice: Generator,
    mean: float,
    spread: float,
    zoom: float,
    cut: float,
    radius: int,
    sigma: float,
    kept: float,
) -> Tensor:
    count, _, height, width = images.shape
    flakes = tools.zoomed(normal(images, dice, count, 1, height, width), zoom).mul(spread).add_(mean)
    flakes = functional.threshold(flakes, cut, 0).clamp_(max=1)
    flakes = tools.trailed(flakes, draw_each(images, dice, -135, -45), sigma, 2 * radius + 1)
    whitened = images.lerp(torch.maximum(images, grey(images) * 1.5 + 0.5), 1 - kept)
    return whitened.add_(flakes + flakes.flip(2, 3))


def spatter(
    images: Tensor, dice: Generator, mean: float, spread: float, blur: float, cut: float, amount: float, mud: bool
) -> Tensor:
    count, _, height, width = images.shape
    liquid = smoothed(normal(images, dice, count, 1, height, width), blur).mul_(spread).add_(mean)
    wet = (liquid > cut).to(images)
    if mud:
        return images.lerp(paint(images, *_MUD), functional.threshold(smoothed(wet, amount), 0.8, 0))
    shine = _embossed(liquid - cut).mul_(wet)
    return images + shine.mul_(amount / peak(shine)) * paint(images, *_WATER)


def _embossed(level: Tensor) -> Tensor:
    """Light the drops from one corner. The level above or below a rim stands in for the distance to it."""
    depth = functional.pad(
        level.abs() / level.std((2, 3), correction=0, keepdim=True).clamp(min=1e-9), (1,) * 4, "replicate"
    )
    slope = depth[:, :, 2:, 2:] - depth[:, :, :-2, :-2]
    return smoothed(depth[:, :, 1:-1, 1:-1].add(slope, alpha=3).clamp_(0, 3), 0.8)
