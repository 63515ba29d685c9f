"""Spend each image's queries over a grid of radii, and account for every one."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from brinell.attacks.named.queried import Queried
from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.vote import SHORT_VOTE, settle
from brinell.core.model import Model
from brinell.core.norms import per_image
from brinell.core.search import Search
from brinell.eps import within
from brinell.progress import OnShare


@dataclass(frozen=True)
class Spending:
    queries: Tensor
    """Per image, with those of the clean image."""
    needed: Tensor
    """By image and radius of the search: the queries of the search that first broke it there; inf without one."""
    learned: bool
    clean: int
    """The queries of the clean image, which all attacks share."""

    def then(self, later: "Spending") -> "Spending":
        before = self.queries - self.clean
        needed = self.needed.minimum(before[:, None] + later.needed)
        return Spending(before + later.queries, needed, self.learned or later.learned, self.clean)


def least_queries(attacks: int, model: Model) -> int:
    """What lets each of these attacks try one point."""
    return _clean(model) + attacks * (model.draws + _vote(model))


def share_of(queries: int, attacks: int, model: Model) -> int:
    return _clean(model) + (queries - _clean(model)) // attacks


def spend(method: Queried, search: Search, queries: int, surrogates: Sequence[Model], on_progress: OnShare) -> Spending:
    """The largest radius comes first: it is the cheapest, and an image that survives it needs no other."""
    model, clean = search.model, _clean(search.model)
    tries = max(queries - clean - _vote(model), 0) // model.draws
    oracle, learned = Oracle(search, 1 + tries, surrogates, on_progress), False
    earlier = torch.zeros_like(oracle.needed)
    for radius in search.radii[1:2] if method.follows_levels else search.radii[1:].flip(0):
        rows = search.standing()
        rows = rows[oracle.going(rows, radius) & (method.follows_levels | (search.radii[search.level[rows]] == radius))]
        if len(rows):
            # An attacker who wants this radius would not pay for the searches at larger ones.
            earlier = earlier.where(oracle.needed.isfinite(), oracle.spent[:, None] - 1.0)
            learned |= bool(method.spend(oracle, rows, radius.expand(len(rows)).clone()))
            _shrink(oracle, rows)
    left = queries - clean - (oracle.spent - 1) * model.draws
    settle(search, allowed=left)
    needed = clean + (oracle.needed - earlier - 1) * model.draws
    return Spending(
        queries - left, needed.where(within(search.distance[:, None], search.radii), torch.inf), learned, clean
    )


def _shrink(oracle: Oracle, rows: Tensor) -> None:
    """Try each failure's direction at the next smaller radius, for as long as that works."""
    search = oracle.search
    rows = rows[search.distance[rows].isfinite()]
    while True:
        rows = rows[(search.level[rows] > 0) & (oracle.spent[rows] < oracle.budget)]
        if not len(rows):
            return
        images, eps = search.images[rows], search.radii[search.level[rows]]
        points = images.lerp(search.adversarial[rows], per_image(eps / search.distance[rows], images))
        oracle.ask(rows, search.norm.project(points, images, eps))
        rows = rows[~search.survives(rows, eps)]


def _clean(model: Model) -> int:
    """A random model's answer is a mean over draws, and that to the clean image a mean of such means."""
    return model.draws**2


def _vote(model: Model) -> int:
    return SHORT_VOTE if model.draws > 1 else 0
