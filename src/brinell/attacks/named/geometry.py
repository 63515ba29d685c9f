"""Moves inside [0, 1] that the named attacks share."""

import torch
from torch import Tensor

from brinell.core.norms import L1, Linf, Norm, per_image, rescaled, room

_TINY = 1e-30
_NEWTON_ROUNDS = 6
_FEWEST_SORTED, _MORE_SORTED = 256, 8


def noise(norm: Norm, like: Tensor, generator: torch.Generator) -> Tensor:
    """Uniform in L-inf, otherwise Gaussian; at size 1."""
    if isinstance(norm, Linf):
        return torch.rand(like.shape, generator=generator).to(like).mul_(2).sub_(1)
    return norm.unit(torch.randn(like.shape, generator=generator).to(like))


def ascend(norm: Norm, points: Tensor, gradient: Tensor, length: Tensor) -> Tensor:
    """A step of this length in the steepest direction. In L1 that fills the most useful pixels, one by one."""
    if not isinstance(norm, L1):
        return torch.addcmul(points, norm.steepest(gradient), per_image(length, points))
    slope, limit = gradient.abs().flatten(1), room(points, gradient).flatten(1)
    moves = _fill(slope, limit, torch.ones_like(slope), length.to(slope.dtype))
    return torch.addcmul(points, moves.view(points.shape), gradient.sign())


def shortest_move(norm: Norm, points: Tensor, gradient: Tensor, gain: Tensor) -> Tensor:
    """The smallest move within [0, 1] that changes a linear function by `gain`, or comes closest to that."""
    gain = gain.to(points.dtype)
    direction = rescaled(gradient) * per_image(gain.sign(), points)
    gain = gain.abs() / gradient.flatten(1).abs().amax(1).clamp_min(_TINY)
    slope, limit = direction.abs().flatten(1), room(points, direction).flatten(1)
    if isinstance(norm, L1):
        moves = _fill(slope, limit, slope, gain)
    else:
        moves = _stretch(slope, limit, slope.sign() if isinstance(norm, Linf) else slope, gain)
    return moves.view(points.shape) * direction.sign()


def _fill(slope: Tensor, limit: Tensor, price: Tensor, budget: Tensor) -> Tensor:
    """Move the steepest pixels to their limits until the budget is spent. `price` is per unit of movement."""
    order = _steepest_first(slope, limit * price, budget)
    limit, price = limit.gather(1, order), price.gather(1, order)
    cost = limit * price
    left = budget[:, None] - (cost.cumsum(1) - cost)
    return torch.zeros_like(slope).scatter_(1, order, (left / price.clamp_min(_TINY)).clamp_min_(0).minimum(limit))


def _steepest_first(slope: Tensor, cost: Tensor, budget: Tensor) -> Tensor:
    """Enough pixels to use up the budget. Sorting all those of a photo would take as long as a forward pass."""
    count = _FEWEST_SORTED
    while True:
        order = slope.topk(min(count, slope.shape[1])).indices
        if count >= slope.shape[1] or (cost.gather(1, order).sum(1) > budget).all():
            return order
        count *= _MORE_SORTED


def _stretch(slope: Tensor, limit: Tensor, shape: Tensor, gain: Tensor) -> Tensor:
    """Scale `shape`, clipped at the limits, until it yields the gain. That is concave, so Newton's method closes in."""
    rate = slope * shape
    factor = gain / rate.sum(1).clamp_min(_TINY)
    for _ in range(_NEWTON_ROUNDS):
        moves = (shape * factor.clamp_max(1 / _TINY)[:, None]).clamp_max_(limit)
        free_rate = (limit - moves).sign_().mul_(rate).sum(1)
        factor = factor + (gain - moves.mul_(slope).sum(1)).clamp_min(0) / free_rate.clamp_min(_TINY)
    return (shape * factor.clamp_max(1 / _TINY)[:, None]).clamp_max_(limit)
