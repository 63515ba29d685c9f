"""HopSkipJump (Chen, Jordan and Wainwright 2020): estimate the boundary's normal, step along it, and come back."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from brinell.attacks.outsider.labels.starts import far_failure
from brinell.attacks.outsider.labels.walk import Asking, Walker, bisect, fools, walk_all
from brinell.attacks.outsider.oracle import Oracle
from brinell.core.norms import L2, Linf

_FIRST_PROBES, _AT_ONCE = 100, 4
_MOST_HALVINGS = 20
# Below this, float32 pixels no longer tell two points apart.
_FINEST = 1e-6
_FIRST_PROBE_LENGTH = 0.1


def hop_skip_jump(oracle: Oracle, rows: Tensor, eps: Tensor) -> None:
    walk_all(oracle, rows, eps, _walk)


def _walk(walker: Walker) -> Asking[None]:
    count, in_linf = walker.image.numel(), isinstance(walker.search.norm, Linf)
    tolerance = max(count ** (-2 if in_linf else -1.5), _FINEST)
    start, noise = (yield from far_failure(walker)), partial(walker.normal, *walker.image.shape)
    point = yield from _to_boundary(walker, start, tolerance, blend=True)
    for step in itertools.count(1):
        distance = walker.size(point)
        # The paper's probes are sqrt(d) or d times as long as the boundary is known.
        length = _FIRST_PROBE_LENGTH if step == 1 else distance * tolerance * count ** (1 if in_linf else 0.5)
        # A shorter probe would be rounded away.
        length = max(length, walker.search.model.eight_bit * math.sqrt(count) / 255)
        normal = yield from estimate_normal(point, noise, length, int(_FIRST_PROBES * math.sqrt(step)))
        jump = walker.search.norm.steepest(normal) * distance / math.sqrt(step)
        for halvings in range(_MOST_HALVINGS):
            if (yield from fools(landed := (point + jump / 2**halvings).clamp_(0, 1))):
                point = yield from _to_boundary(walker, landed, tolerance, blend=not in_linf)
                break


def _to_boundary(walker: Walker, point: Tensor, tolerance: float, *, blend: bool) -> Asking[Tensor]:
    size = walker.size(point)

    def clipped(share: float) -> Tensor:
        return walker.within(point, share * size)

    path = partial(walker.image.lerp, point) if blend else clipped
    return path((yield from bisect(path, 0, 1, tolerance)))


def estimate_normal(point: Tensor, draw: Callable[[], Tensor], length: float, probes: int) -> Asking[Tensor]:
    """The mean of the probes, each with the sign of its answer, less what the answers have in common."""
    signed, plain, votes = torch.zeros_like(point), torch.zeros_like(point), 0
    for done in range(0, probes, _AT_ONCE):
        noise = L2().unit(torch.cat([draw() for _ in range(min(_AT_ONCE, probes - done))]))
        points = noise.mul_(length).add_(point).clamp_(0, 1)
        signs = point.new_tensor((yield points)) * 2 - 1
        signed += torch.tensordot(signs, points - point, 1)
        plain += (points - point).sum(0)
        votes += int(signs.sum())
    return signed if abs(votes) == probes else signed - plain * votes / probes
