"""Work on failures already found: bring them closer, and see whether they survive being saved."""

import torch
from torch import Tensor

from brinell.attacks.descent import Descents
from brinell.attacks.strides import usual_stride
from brinell.core.margins import NO_ANSWER
from brinell.core.norms import Linf, per_image
from brinell.core.search import Search
from brinell.eps import ROUNDING, SMALLEST_EPS, within

# Each step aims at the crossing, and the last a little beyond it, so that it lands.
_OVERSHOOTS = (1.0, 1.0, 1.0, 1.0, 1.02)


def tighten(search: Search) -> None:
    """Go on descending from each failure, while moving its radius to where the margin crosses 0.

    The search stopped at the first failure on the grid, which can be far from the closest. This goes
    down as far as the radius that the image survived, and may break it there.
    """
    rows = search.broken()
    rows = rows[search.prediction[rows] != NO_ANSWER]
    if not len(rows):
        return
    floor = search.radii[search.level[rows]].clamp_min(SMALLEST_EPS)
    pool = Descents.first_runs(search, usual_stride(search.norm), rows, search.rival[rows])
    pool.point, pool.radius, pool.age = search.adversarial[rows], search.distance[rows], pool.age + 2
    for overshoot in _OVERSHOOTS:
        logits, gradient = pool.measure(search)
        aim = pool.crossing(search, search.goal[rows].margin(logits)) * overshoot
        pool.step(search, gradient)
        pool.resize(search, aim.nan_to_num(0).minimum(search.distance[rows]).maximum(floor))
    search.query(rows, pool.point)


def eight_bit_distances(search: Search) -> Tensor:
    """The distance of the closest failure found that is also an 8-bit image; inf where none was.

    The failure is stretched to each larger radius in turn, and rounded. In L-inf those are whole levels,
    and the first is the next one.
    """
    found, rows, grid = search.distance.where(search.distance == 0, torch.inf), search.broken(), search.radii
    least = search.distance[rows] - ROUNDING
    if isinstance(search.norm, Linf):
        radius, grid = torch.ceil(least * 255).clamp_min(1) / 255, torch.floor((grid + ROUNDING) * 255) / 255
    else:
        radius = grid[torch.searchsorted(grid, least).clamp(1, len(grid) - 1)]
    while (fits := radius <= grid[-1]).any():
        rows, radius = rows[fits], radius[fits]
        images = search.images[rows]
        points = images.lerp(search.adversarial[rows], per_image(radius / search.distance[rows], images)).clamp_(0, 1)
        points = search.norm.on_levels(points, images, radius)
        size = search.size(rows, points)
        logits = search.model.logits(points)
        fails = search.fails(rows, logits) & search.goal[rows].reached(logits) & within(size, search.radii[-1])
        found[rows[fails]] = size[fails]
        going = ~fails & (radius < grid[-1])
        rows, radius = rows[going], grid[torch.searchsorted(grid, radius[going], right=True)]
    return found
