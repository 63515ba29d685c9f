"""Work on failures already found: bring them closer, and see whether they survive being saved."""

import torch
from torch import Tensor

from brinell.core.batch import to_eight_bit
from brinell.core.norms import per_image
from brinell.core.search import Search
from brinell.eps import ROUNDING, within

_BISECTIONS = 5


def _broken(search: Search) -> Tensor:
    return ((search.distance > 0) & search.distance.isfinite()).nonzero()[:, 0]


def _scaled_failure(search: Search, rows: Tensor, distance: Tensor) -> Tensor:
    images = search.images[rows]
    return images.lerp(search.adversarial[rows], per_image(distance / search.distance[rows], images)).clamp_(0, 1)


def tighten(search: Search) -> None:
    """Bisect each failure towards the radius that the image survived."""
    rows = _broken(search)
    if not len(rows):
        return
    low = search.radii[search.level[rows]] + 2 * ROUNDING
    for _ in range(_BISECTIONS):
        before = search.distance[rows]
        middle = (low + before) / 2
        search.query(rows, _scaled_failure(search, rows, middle))
        low = low.where(search.distance[rows] < before, middle)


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
