"""A first point that fools the model, however far away."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from brinell.attacks.outsider.labels.walk import Asking, Walker, fools

_NOISE_FIRST = 2
_BLOCKS = (1, 2, 4, 8, 16)


def _other_image(walker: Walker) -> Tensor | None:
    """The nearest of the other images that got a wanted answer. Their answers are known, so it costs no query."""
    search = walker.search
    same_goal = search.goal[search.ceiling.new_full((len(search.images),), walker.row)]
    wanted = same_goal.reached(search.clean_logits) & search.clean_logits.isfinite().any(1)
    sizes = search.norm.size(search.images - walker.image)
    usable = wanted & (sizes > 0)
    return search.images[sizes.where(usable, torch.inf).argmin(), None] if usable.any() else None


def far_failure(walker: Walker) -> Asking[Tensor]:
    """Noise, else another image, since some models give all noise one class. Failing both, blocks of colour."""
    for _ in range(0 if walker.search.goal.aimed else _NOISE_FIRST):
        if (yield from fools(noise := walker.uniform(*walker.image.shape))):
            return noise
    if (other := _other_image(walker)) is not None:
        if walker.size(other) <= walker.aim:
            yield other
        return other
    _, channels, *size = walker.image.shape
    sides = itertools.cycle((*_BLOCKS, max(size)))
    while True:
        colours = functional.interpolate(walker.uniform(1, channels, side := next(sides), side), size)
        for point in (colours, colours.round()):
            if (yield from fools(point)):
                return point
