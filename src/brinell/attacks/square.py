"""Square (Andriushchenko et al. 2020): change one random square at a time, and keep what lowers the margin."""

import bisect
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from brinell.attacks.screening import screen
from brinell.attacks.square_moves import moves_for
from brinell.core.norms import per_image, pick
from brinell.core.search import Search

FIRST_AREA = 0.8
_HALVE_AREA_AFTER = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


class Square:
    """A search that can be paused, and continued on fewer images.

    With `eps`, one radius for each of `rows`, an image leaves once it is broken. Without, it is searched at
    the largest radius that it survives. The first query goes to `start`, if given. The count of queries
    begins at `queries`, so a later start has smaller squares, and `run_until` counts on from there.
    `ask` turns rows and their points into logits, where queries are to be counted.
    """

    def __init__(
        self,
        search: Search,
        rows: Tensor,
        eps: Tensor | None = None,
        *,
        start: Tensor | None = None,
        queries: int = 0,
        first_area: float = FIRST_AREA,
        ask: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        self._ask = ask or partial(screen, search)
        self._search, self.rows, self.queries = search, rows, queries
        self._first_query, self._first_area, self._follows_levels = queries, first_area, eps is None
        self._images, self._goal = search.images[rows], search.goal[rows]
        self._eps = search.radii[search.level[rows]] if eps is None else eps
        self._moves = moves_for(search)
        # In units of eps, so that it carries over to a smaller radius.
        self._change = self._moves.first(self._images, self._eps) if start is None else self._change_to(start)
        self.lowest = torch.full_like(rows, torch.inf, dtype=search.clean_logits.dtype)
        """The lowest margin found on each of `rows`."""
        self._cost = self.lowest.clone()

    @property
    def points(self) -> Tensor:
        """The best point of each of `rows`."""
        return self._points(self._change)

    def keep(self, chosen: Tensor) -> None:
        self.rows, self._images, self._goal = self.rows[chosen], self._images[chosen], self._goal[chosen]
        self._eps, self._change = self._eps[chosen], self._change[chosen]
        self.lowest, self._cost = self.lowest[chosen], self._cost[chosen]

    def run_until(self, queries: int) -> None:
        self._pass_on_broken()
        while self.queries < queries and len(self.rows):
            self._try(self._change if self.queries == self._first_query else self._proposal())
            self.queries += 1
            self._pass_on_broken()

    def _proposal(self) -> Tensor:
        area = self._first_area / 2 ** bisect.bisect_left(_HALVE_AREA_AFTER, self.queries)
        return self._moves.next(self._change, area, self._images, self._eps)

    def _try(self, change: Tensor) -> None:
        logits = self._ask(self.rows, self._points(change))
        cost = self._goal.cost(logits)
        margin = self._goal.margin(logits) if self._goal.aimed else cost
        better = cost < self._cost
        self._change = pick(better, change, self._change)
        self._cost, self.lowest = cost.where(better, self._cost), margin.fmin(self.lowest)

    def _pass_on_broken(self) -> None:
        """A broken image leaves, or goes on at the next smaller radius in the same direction."""
        search = self._search
        broken = ~search.survives(self.rows, self._eps) | (self._eps == 0)
        if not broken.any():
            return
        if not self._follows_levels:
            self.keep(~broken)
            return
        self._eps = search.radii[search.level[self.rows]]
        self.lowest[broken] = self._cost[broken] = torch.inf
        self.keep(self._eps > 0)

    def _points(self, change: Tensor) -> Tensor:
        return torch.addcmul(self._images, change, per_image(self._eps, change)).clamp_(0, 1)

    def _change_to(self, points: Tensor) -> Tensor:
        inside = self._search.norm.project(points, self._images, self._eps)
        return ((inside - self._images) / per_image(self._eps, points)).nan_to_num_(0, 0, 0).clamp_(-1, 1)
