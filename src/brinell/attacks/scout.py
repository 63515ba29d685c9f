"""The opening of a curve: find each image's breaking distance roughly, in a few gradients."""

import torch

from brinell.attacks.descent import Descents
from brinell.core.margins import margin, rival_margins
from brinell.core.search import Search

# Aim this far beyond the distance that a straight line predicts, since the first steps fall short.
_OVERSHOOT = 1.15


def scout(search: Search) -> None:
    """Jump between radii until only an image's own level is left, which is the race's job."""
    rows = (search.level > 1).nonzero()[:, 0]
    clean = rival_margins(search.clean_logits, search.labels)
    pool = Descents.first_runs(search, rows, clean[rows].argmin(1))
    clean_margin = clean.amin(1)
    while len(pool):
        logits, gradient = pool.measure(search)
        left, start = margin(logits, search.labels[pool.row]), clean_margin[pool.row]
        opening = pool.age == 0
        radius = search.radii[pool.level]
        along_the_ray = (radius * start / (start - left)).where(left < start, 2 * radius)
        distance = torch.where(opening, start / search.norm.dual_size(gradient), along_the_ray)
        level = torch.searchsorted(search.radii, distance.nan_to_num(torch.inf) * _OVERSHOOT)
        # A miss must move up, and a failure has lowered the ceiling: either way the scout ends.
        ceiling = search.level[pool.row]
        missed = ~opening & (ceiling >= pool.level)
        level = level.maximum(torch.where(missed, pool.level + 1, 1))

        pool.step(search, gradient)
        going = level < ceiling
        pool.resize(search, going, level[going])
        pool = pool[going]
