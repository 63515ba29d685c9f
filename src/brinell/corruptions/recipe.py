"""One exact way to spoil images: functions with their parameters, in order."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from brinell.core.batch import derive_seed

# Values per call, so that the work stays in a CPU's cache. It is the same on every device, and so are the draws.
_CHUNK = 320_000


class Step(NamedTuple):
    function: Callable[..., Tensor]
    """Of NCHW images in [0, 1], a generator and the parameters. It returns new images."""
    parameters: tuple[Any, ...]

    def __call__(self, images: Tensor, dice: Generator) -> Tensor:
        return self.function(images, dice, *self.parameters)


Recipe = tuple[Step, ...]
"""Equal recipes give equal images, and the empty one gives the clean ones."""


def apply(recipe: Recipe, images: Tensor, seed: int) -> Tensor:
    """One seed gives the same noise and places at every strength, which keeps a sweep smooth."""
    images = images.contiguous()
    result, size = torch.empty_like(images), max(_CHUNK // images[0].numel(), 1)
    for index, (part, target) in enumerate(zip(images.split(size), result.split(size), strict=True)):
        for place, step in enumerate(recipe):
            dice = torch.Generator().manual_seed(derive_seed(seed, index, place))
            part = torch.clamp(step(part, dice), 0, 1, out=target)
    return result if recipe else result.copy_(images)


def blend(images: Tensor, dice: Generator, milder: Step | None, harsher: Step, share: float) -> Tensor:
    """Part of the way from one step's result to another's, on the same draws."""
    start = milder(images, dice.clone_state()).clamp(0, 1) if milder else images
    return start.lerp(harsher(images, dice).clamp(0, 1), share)
