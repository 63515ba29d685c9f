"""The opening of a curve: find each image's breaking distance roughly, in a few gradients."""

import torch

from brinell.attacks.descent import Descents
from brinell.attacks.strides import usual_stride
from brinell.core.search import Search

# Aim this far beyond the distance that a straight line predicts, since the first steps fall short.
_OVERSHOOT = 1.15


def scout(search: Search) -> None:
    """Jump between radii until only the largest that an image survives is left, which is the race's job."""
    rows = (search.level > 1).nonzero()[:, 0]
    nearest = search.goal.margins(search.clean_logits)[rows].argmin(1)
    pool = Descents.first_runs(search, usual_stride(search.norm), rows, nearest)
    while len(pool):
        logits, gradient = pool.measure(search)
        opening = pool.age == 0
        by_slope = search.clean_margin[pool.row] / search.norm.dual_size(gradient)
        distance = by_slope.where(opening, pool.crossing(search, search.goal[pool.row].margin(logits)))
        level = torch.searchsorted(search.radii, distance.nan_to_num(torch.inf) * _OVERSHOOT)
        # A miss must move up, and a failure has lowered the ceiling: either way the scout ends.
        ceiling, present = search.level[pool.row], torch.searchsorted(search.radii, pool.radius)
        missed = ~opening & (ceiling >= present)
        level = level.maximum(torch.where(missed, present + 1, 1)).minimum(ceiling)

        pool.step(search, gradient)
        pool.resize(search, search.radii[level])
        pool = pool[level < ceiling]
