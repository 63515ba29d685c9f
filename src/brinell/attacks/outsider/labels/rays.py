"""RayS (Chen and Gu 2020): flip blocks of signs, and keep a flip that meets the boundary at a smaller radius."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from brinell.attacks.outsider.labels.starts import far_failure
from brinell.attacks.outsider.labels.walk import Asking, Path, Walker, bisect, fools, walk_all
from brinell.attacks.outsider.oracle import Oracle

# In L2, as in the paper.
_TOLERANCE = 1e-3
_FLIPS_BEFORE_OTHER_START = 30


def rays(oracle: Oracle, rows: Tensor, eps: Tensor) -> None:
    walk_all(oracle, rows, eps, _walk)


def _ray(walker: Walker, change: Tensor) -> Path:
    """The change, cut off at each radius."""
    return lambda radius: change.clamp(-radius, radius).add_(walker.image).clamp_(0, 1)


def _walk(walker: Walker) -> Asking[None]:
    count = walker.image.numel()
    change, radius, tolerance = torch.ones_like(walker.image), math.inf, _TOLERANCE / math.sqrt(count)
    for flips, block in enumerate(itertools.chain([slice(0)], _blocks(count))):
        flipped = change.clone(memory_format=torch.contiguous_format)
        if radius == math.inf and flips == _FLIPS_BEFORE_OTHER_START:
            flipped = ((yield from far_failure(walker)) - walker.image).contiguous()
        else:
            flipped.view(-1)[block] *= -1
        path, known = _ray(walker, flipped), min(radius, 1)
        found = (yield from bisect(path, 0, known, tolerance)) if (yield from fools(path(known))) else math.inf
        if found < radius:
            change, radius = flipped, found


def _blocks(count: int) -> Iterator[slice]:
    """The whole, its halves, its quarters and so on, and again once single values have had their turn."""
    for level in itertools.cycle(range(math.ceil(math.log2(count)) + 1)):
        size = math.ceil(count / 2**level)
        yield from (slice(start, start + size) for start in range(0, count, size))
