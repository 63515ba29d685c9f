"""Transfer from the attacker's own models, with momentum (Dong et al. 2018) and input diversity (Xie et al. 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from brinell.attacks.outsider.oracle import Oracle
from brinell.core.model import Loss, Model
from brinell.core.norms import NORMS, per_image
from brinell.core.search import Search

STEPS = 10
# Long steps and smoothed gradients pass over the fine detail of a surrogate, which no other model shares.
_STRIDE, _SOFTNESS = 0.6, 3
_MOMENTUM = 0.8
_DIVERSE_SHARE = 0.5
_SMALLEST_SCALE = 1 / 1.1


def transfer(oracle: Oracle, rows: Tensor, eps: Tensor, *, steps: int) -> None:
    """One query for each image."""
    going = oracle.going(rows, eps)
    if going.any():
        rows, eps = rows[going], eps[going]
        oracle.ask(rows, transfer_points(oracle.surrogates, oracle.search, rows, eps, steps))


def transfer_points(
    surrogates: Sequence[Model], search: Search, rows: Tensor, eps: Tensor, steps: int = STEPS
) -> Tensor:
    """Points within eps that fool the surrogates. The model under test is not asked."""
    return Pursuit(surrogates, search, rows, eps).advance(torch.arange(len(rows), device=rows.device), steps)


class Pursuit:
    """An attack on the surrogates that can be paused for a query. `at` indexes the rows given here.

    `told` are logits of the model under test. They then choose the rivals, so that the attack does not go on
    raising a class that only a surrogate believes in.
    """

    def __init__(self, surrogates: Sequence[Model], search: Search, rows: Tensor, eps: Tensor) -> None:
        self._surrogates, self._norm, self._generator = surrogates, search.norm, search.generator
        self._images, self._goal, self._eps = search.images[rows], search.goal[rows], eps
        self._points, self._momentum = self._images.clone(), torch.zeros_like(self._images)

    def advance(self, at: Tensor, steps: int, told: Tensor | None = None) -> Tensor:
        images, eps, points = self._images[at], self._eps[at], self._points[at]
        stride = per_image(eps * max(_STRIDE, 1 / steps), images)
        for _ in range(steps):
            points = self._norm.project(points + self._norm.steepest(self.pull(at, points, told)) * stride, images, eps)
        self._points[at] = points
        return points

    def pull(self, at: Tensor, points: Tensor, told: Tensor | None) -> Tensor:
        """The momentum, with the gradients at these points added."""
        goal = self._goal[at]

        def odds(own: Tensor, part: Tensor) -> Tensor:
            return goal[part].log_odds(own if told is None else own - own.detach() + told[part].nan_to_num(0))

        gradients = (_diverse_gradient(surrogate, points, odds, self._generator) for surrogate in self._surrogates)
        self._momentum[at] = sum(map(NORMS["l1"].unit, gradients), _MOMENTUM * self._momentum[at])
        return self._momentum[at]


@torch.enable_grad()
def _diverse_gradient(model: Model, points: Tensor, loss: Loss, generator: torch.Generator) -> Tensor:
    """The gradient at the points, half of which are first shrunk and shifted at random."""
    points = points.detach().requires_grad_()
    varied, softness = _varied(points, generator), points.new_full((len(points),), _SOFTNESS)
    return torch.autograd.grad(varied, points, model.gradients(varied.detach(), loss, softness)[1])[0]


def _varied(points: Tensor, generator: torch.Generator) -> Tensor:
    chance, size, across, down = torch.rand(4, len(points), generator=generator)
    spare = (1 / _SMALLEST_SCALE - 1) * size * (chance < _DIVERSE_SHARE)
    zoom, zero = 1 + spare, torch.zeros_like(spare)
    frames = torch.stack([zoom, zero, spare * (2 * across - 1), zero, zoom, spare * (2 * down - 1)], 1)
    grid = functional.affine_grid(frames.view(-1, 2, 3).to(points), list(points.shape), align_corners=False)
    return functional.grid_sample(points, grid, mode="nearest", align_corners=False)
