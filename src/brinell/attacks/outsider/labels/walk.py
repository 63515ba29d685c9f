"""Run one search for each image, side by side.

With labels only, every answer decides what is asked next. So a search is written for one image, as a generator
that yields points and is sent whether each fooled the model. `walk_all` asks about all images at once.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from brinell.attacks.outsider.oracle import Oracle
from brinell.core.search import Search

_Result = TypeVar("_Result")
Asking = Generator[Tensor, list[bool], _Result]
Path = Callable[[float], Tensor]
"""From a number to one point, as a batch of one."""


@dataclass
class Walker:
    """One image under attack."""

    search: Search
    row: int
    image: Tensor
    """As a batch of one."""
    aim: float
    """The largest radius that it still survives. Only a point within it counts as a failure."""

    def size(self, point: Tensor) -> float:
        return float(self.search.norm.size(point - self.image))

    def within(self, point: Tensor, radius: float) -> Tensor:
        return self.search.norm.project(point, self.image, torch.tensor([radius], device=point.device))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.search.generator).to(self.image)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.search.generator).to(self.image)


def fools(point: Tensor) -> Asking[bool]:
    return (yield point)[0]


def bisect(path: Path, safe: float, fooled: float, tolerance: float) -> Asking[float]:
    """Narrow down where the answer changes along a path. Returns the end that fools the model."""
    while abs(fooled - safe) > tolerance:
        middle = (safe + fooled) / 2
        if (yield from fools(path(middle))):
            fooled = middle
        else:
            safe = middle
    return fooled


def walk_all(oracle: Oracle, rows: Tensor, eps: Tensor, walk: Callable[[Walker], Asking[None]]) -> None:
    """Until each row is broken within its eps, is out of queries, or its walk ends."""
    search = oracle.search
    goals = torch.zeros_like(search.distance).index_put((rows,), eps.double())
    walkers = {row: Walker(search, row, search.images[row, None], 0.0) for row in rows.tolist()}
    walks = {row: walk(walker) for row, walker in walkers.items()}
    answers: dict[int, list[bool] | None] = dict.fromkeys(walks)
    while True:
        aims = search.radii[search.level].maximum(goals)
        left = ((oracle.budget - oracle.spent) * search.survives(torch.arange(len(goals)), goals)).tolist()
        asked, aim_of = {}, aims.tolist()
        for row, answer in answers.items():
            walkers[row].aim = aim_of[row]
            if left[row] and (points := _resume(walks[row], answer)) is not None:
                asked[row] = points[: left[row]]
        if not asked:
            return
        counts = [len(points) for points in asked.values()]
        rows = rows.new_tensor([*asked]).repeat_interleave(rows.new_tensor(counts))
        fooled = iter(oracle.fools(rows, torch.cat([*asked.values()]), aims[rows]).tolist())
        answers = {row: [next(fooled) for _ in range(count)] for row, count in zip(asked, counts, strict=True)}


def _resume(walk: Asking[None], answer: list[bool] | None) -> Tensor | None:
    try:
        return next(walk) if answer is None else walk.send(answer)
    except StopIteration:
        return None
