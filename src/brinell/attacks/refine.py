"""Work on failures already found: bring them closer, and see whether they survive being saved."""

import torch
from torch import Tensor

from brinell.attacks.descent import Descents
from brinell.core.batch import to_eight_bit
from brinell.core.margins import NO_ANSWER
from brinell.core.norms import per_image
from brinell.core.search import Search
from brinell.eps import ROUNDING, SMALLEST_EPS, within

# Each step aims at the crossing, and the last a little beyond it, so that it lands.
_OVERSHOOTS = (1.0, 1.0, 1.0, 1.0, 1.02)


def _broken(search: Search) -> Tensor:
    return ((search.distance > 0) & search.distance.isfinite()).nonzero()[:, 0]


def _scaled_failure(search: Search, rows: Tensor, distance: Tensor) -> Tensor:
    images = search.images[rows]
    return images.lerp(search.adversarial[rows], per_image(distance / search.distance[rows], images)).clamp_(0, 1)


def tighten(search: Search) -> None:
    """Go on descending from each failure, while moving its radius to where the margin crosses 0.

    The search stopped at the first failure on the grid, which can be far from the closest. This goes
    down as far as the radius that the image survived, and may break it there.
    """
    rows = _broken(search)
    rows = rows[search.prediction[rows] != NO_ANSWER]
    if not len(rows):
        return
    floor = search.radii[search.level[rows]].clamp_min(SMALLEST_EPS)
    pool = Descents.first_runs(search, rows, search.prediction[rows])
    pool.point, pool.radius, pool.age = search.adversarial[rows], search.distance[rows], pool.age + 2
    for overshoot in _OVERSHOOTS:
        logits, gradient = pool.measure(search)
        aim = pool.crossing(search, search.goal[rows].margin(logits)) * overshoot
        pool.step(search, gradient)
        pool.resize(search, aim.nan_to_num(0).minimum(search.distance[rows]).maximum(floor))
    search.query(rows, pool.point)


def eight_bit_distances(search: Search) -> Tensor:
    """The distance of the closest failure found that is also an 8-bit image; inf where none was.

    The failure is stretched to the next whole level, then to each larger radius, and rounded.
    """
    found = search.distance.where(search.distance == 0, torch.inf)
    rows = _broken(search)
    levels = torch.ceil((search.distance[rows] - ROUNDING) * 255).clamp_min(1)
    grid = torch.floor((search.radii + ROUNDING) * 255)
    while (fits := levels <= grid[-1]).any():
        rows, levels = rows[fits], levels[fits]
        points = to_eight_bit(_scaled_failure(search, rows, levels / 255))
        size = search.size(rows, points)
        fails = search.fails(rows, search.model.logits(points)) & within(size, search.radii[-1])
        found[rows[fails]] = size[fails]
        going = ~fails & (levels < grid[-1])
        rows, levels = rows[going], grid[torch.searchsorted(grid, levels[going], right=True)]
    return found
