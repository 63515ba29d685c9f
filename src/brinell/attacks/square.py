"""Square (Andriushchenko et al. 2020): random search over the corners of the L-inf ball."""

import bisect
import math

import torch
from torch import Tensor

from brinell.core.norms import per_image
from brinell.core.search import Search

_FIRST_AREA = 0.8
_HALVE_AREA_AFTER = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


class Square:
    """A search that can be paused, and continued on fewer images."""

    def __init__(self, search: Search, rows: Tensor) -> None:
        self._search, self.rows = search, rows
        _, channels, height, width = search.images.shape
        self._signs = self._random_signs(len(rows), channels, 1, width).repeat(1, 1, height, 1)
        self.lowest = torch.full_like(rows, torch.inf, dtype=search.clean_logits.dtype)
        """The lowest margin found on each of `rows`."""
        self.queries = 0

    def keep(self, chosen: Tensor) -> None:
        self.rows, self._signs, self.lowest = self.rows[chosen], self._signs[chosen], self.lowest[chosen]

    def run_until(self, queries: int) -> None:
        search = self._search
        while self.queries < queries and len(self.rows):
            images, level = search.images[self.rows], search.level[self.rows]
            signs = self._proposal() if self.queries else self._signs
            points = (images + signs * per_image(search.radii[level], images)).clamp_(0, 1)
            margins = search.goal[self.rows].margin(search.query(self.rows, points))
            better = margins < self.lowest
            self._signs[better], self.lowest[better] = signs[better], margins[better]
            self.queries += 1

            # A broken image goes on at the next smaller radius, from the same corner.
            new_level = search.level[self.rows]
            self.lowest[new_level < level] = torch.inf
            self.keep(new_level > 0)

    def _proposal(self) -> Tensor:
        """Give one random square of each image one sign per channel."""
        count, channels, height, width = self._signs.shape
        area = _FIRST_AREA / 2 ** bisect.bisect_left(_HALVE_AREA_AFTER, self.queries)
        side = max(round(math.sqrt(area * height * width)), 1)
        square = self._random_span(count, height, side)[:, None, :, None]
        square = square & self._random_span(count, width, side)[:, None, None, :]
        signs = self._random_signs(count, channels, 1, 1)
        unchanged = ((self._signs == signs) | ~square).flatten(1).all(1)
        signs[unchanged] *= -1
        return torch.where(square, signs, self._signs)

    def _random_span(self, count: int, length: int, side: int) -> Tensor:
        start = torch.randint(max(length - side, 0) + 1, (count, 1), generator=self._search.generator)
        offset = torch.arange(length) - start
        return ((offset >= 0) & (offset < side)).to(self.rows.device)

    def _random_signs(self, *shape: int) -> Tensor:
        bits = torch.randint(2, shape, generator=self._search.generator, dtype=torch.int8)
        return (2 * bits - 1).to(self.rows.device)
