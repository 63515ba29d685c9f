"""Images of no class, for a run that was given none. Each takes its size from a test image on the CPU."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.nn import functional

_MOST_PATCHES_PER_SIDE = 8


def noise(like: Tensor, dice: Generator) -> Tensor:
    """Uniform noise, with a grain from single pixels to a quarter of the image."""
    grain = max(min(like.shape[1:]) / 4, 1) ** float(torch.rand((), generator=dice))
    coarse = torch.rand(1, len(like), *(math.ceil(side / grain) for side in like.shape[1:]), generator=dice)
    return functional.interpolate(coarse, like.shape[1:], mode="bilinear")[0]


def flat_colour(like: Tensor, dice: Generator) -> Tensor:
    return torch.rand(len(like), 1, 1, generator=dice).expand_as(like)


def pattern(like: Tensor, dice: Generator) -> Tensor:
    """Stripes, checks or rings in two colours."""
    turn, pitch, left, top, kind = torch.rand(5, generator=dice).tolist()
    y, x = torch.linspace(0, 1, like.shape[1])[:, None] - top, torch.linspace(0, 1, like.shape[2])[None] - left
    cos, sin, frequency = math.cos(math.pi * turn), math.sin(math.pi * turn), 2 * math.pi * (2 + 6 * pitch)
    along, across, outwards = ((frequency * way).sin() for way in (x * cos + y * sin, y * cos - x * sin, x.hypot(y)))
    wave: Tensor = (along, along * across, outwards)[int(3 * kind)]
    first, second = torch.rand(2, len(like), 1, 1, generator=dice)
    return torch.lerp(first, second, (0.5 + 2 * wave).clamp(0, 1))


def shuffled_patches(like: Tensor, dice: Generator) -> Tensor:
    """The image's own colours and textures, without its shapes."""
    height, width = like.shape[1:]
    tall, wide = (math.ceil(side / _MOST_PATCHES_PER_SIDE) for side in (height, width))
    padded = functional.pad(like, (0, -width % wide, 0, -height % tall), mode="replicate")
    grid = padded.unfold(1, tall, tall).unfold(2, wide, wide)
    shuffled = grid.flatten(1, 2).index_select(1, torch.randperm(grid.shape[1] * grid.shape[2], generator=dice))
    return shuffled.view(grid.shape).transpose(2, 3).reshape(padded.shape)[:, :height, :width]


GENERATORS: dict[str, Callable[[Tensor, Generator], Tensor]] = {
    "generated noise": noise,
    "generated flat colours": flat_colour,
    "generated patterns": pattern,
    "generated shuffled patches": shuffled_patches,
}
