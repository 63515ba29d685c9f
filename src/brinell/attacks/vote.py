"""Verdicts on a random model. A search keeps whatever once fooled it, which may have been a lucky draw."""

import torch
from scipy import special
from torch import Tensor

from brinell.attacks.descent import Descents
from brinell.attacks.strides import usual_stride
from brinell.core.search import Search
from brinell.eps import ROUNDING

_DEEPENING_STEPS = 10
# Draws in all at each look, and the chance at each of calling an image broken that mostly holds.
_LOOKS, _ALPHA = (16, 64, 256, 1024), 0.01
SCORING_DRAWS = 32
SHORT_VOTE = _LOOKS[1]


def settle(search: Search, share: float = 0.5, allowed: Tensor | None = None) -> None:
    """Push each failure as deep as its radius allows, freeze it, and keep it only if over `share` of fresh draws fail.

    One that does not hold is tried at the next larger radius. Each image's draws are taken out of `allowed`, and a
    failure whose vote cannot be paid for does not count.
    """
    if search.model.draws == 1:
        return
    allowed = torch.full_like(search.distance, torch.inf) if allowed is None else allowed
    rows = search.broken()
    points, rivals = search.adversarial[rows], search.rival[rows]
    level = torch.searchsorted(search.radii, search.distance[rows] - ROUNDING).clamp_min(1)
    search.forget()
    while len(rows):
        points = _deepened(search, rows, rivals, points, search.radii[level])
        holds, logits = _mostly_fails(search, rows, points, share, allowed)
        search.keep_closest(rows[holds], points[holds], logits[holds])
        going = ~holds & (level < search.ceiling[rows])
        rows, rivals, points, level = rows[going], rivals[going], points[going], level[going] + 1


def _deepened(search: Search, rows: Tensor, rivals: Tensor, points: Tensor, radius: Tensor) -> Tensor:
    if search.model.stand_in is not None:
        pool = Descents.first_runs(search, usual_stride(search.norm), rows, rivals)
        pool.point, pool.radius, pool.age = points, radius, pool.age + 2
        for _ in range(_DEEPENING_STEPS):
            pool.step(search, pool.gradients(search)[1])
        points = pool.point
    return search.as_sent(rows, points)


def _mostly_fails(search: Search, rows: Tensor, points: Tensor, share: float, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """Whether the chance of failure is shown to be above `share` (Clopper and Pearson), and the logits of one."""
    failures, example = torch.zeros_like(rows), search.clean_logits[rows]
    holds, undecided = torch.zeros_like(rows, dtype=torch.bool), torch.arange(len(rows), device=rows.device)
    for before, draws in zip((0, *_LOOKS), _LOOKS, strict=False):
        undecided = undecided[allowed[rows[undecided]] >= draws - before]
        allowed[rows[undecided]] -= draws - before
        for _ in range(draws - before if len(undecided) else 0):
            logits = search.model.draw(points[undecided])
            failed = search.goal[rows[undecided]].reached(logits)
            failures[undecided] += failed
            example[undecided] = logits.where(failed[:, None], example[undecided])
        as_few = torch.from_numpy(special.bdtr(range(draws + 1), draws, share)).to(rows.device)
        holds[undecided] = failures[undecided] > (as_few < 1 - _ALPHA).sum()
        undecided = undecided[~holds[undecided] & (as_few[failures[undecided]] > _ALPHA)]
    return holds, example


def shares_held(search: Search, points: Tensor) -> Tensor:
    """Per image, the share of fresh draws on which the attacker does not win."""
    held = [~search.goal.reached(search.model.draw(points)) for _ in range(SCORING_DRAWS)]
    return torch.stack(held).double().mean(0)
