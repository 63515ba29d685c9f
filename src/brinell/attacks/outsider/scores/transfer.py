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
_DIVERSE_SHARE = 0.5
_SMALLEST_SCALE = 1 / 1.1


def transfer(oracle: Oracle, rows: Tensor, eps: Tensor, *, steps: int = STEPS) -> None:
    """One query for each image."""
    going = oracle.going(rows, eps)
    if going.any():
        rows, eps = rows[going], eps[going]
        oracle.ask(rows, transfer_points(oracle.surrogates, oracle.search, rows, eps, steps))


def transfer_points(
    surrogates: Sequence[Model], search: Search, rows: Tensor, eps: Tensor, steps: int = STEPS
) -> Tensor:
    """Points within eps that fool the surrogates. The model under test is not asked."""
    images, goal, norm = search.images[rows], search.goal[rows], search.norm
    points, momentum = images, torch.zeros_like(images)
    for _ in range(steps):
        for surrogate in surrogates:
            gradient = diverse_gradient(
                surrogate, points, lambda logits, at: goal[at].log_odds(logits), search.generator
            )
            momentum += NORMS["l1"].unit(gradient)
        points = norm.project(points + norm.steepest(momentum) * per_image(2 * eps / steps, images), images, eps)
    return points


@torch.enable_grad()
def diverse_gradient(model: Model, points: Tensor, loss: Loss, generator: torch.Generator) -> Tensor:
    """The gradient at the points, half of which are first shrunk and shifted at random."""
    points = points.detach().requires_grad_()
    varied = _varied(points, generator)
    return torch.autograd.grad(varied, points, model.gradients(varied.detach(), loss)[1])[0]


def _varied(points: Tensor, generator: torch.Generator) -> Tensor:
    chance, size, across, down = torch.rand(4, len(points), generator=generator)
    spare = (1 / _SMALLEST_SCALE - 1) * size * (chance < _DIVERSE_SHARE)
    zoom, zero = 1 + spare, torch.zeros_like(spare)
    frames = torch.stack([zoom, zero, spare * (2 * across - 1), zero, zoom, spare * (2 * down - 1)], 1)
    grid = functional.affine_grid(frames.view(-1, 2, 3).to(points), list(points.shape), align_corners=False)
    return functional.grid_sample(points, grid, mode="nearest", align_corners=False)
