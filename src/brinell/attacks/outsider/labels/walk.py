"""Run one search for each image, side by side.

With labels only, every answer decides what is asked next. So a search is written for one image, as a generator
that yields points and is sent whether each fooled the model. `walk_all` asks about all images at once.
"""

from collections import deque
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


def walk_all(
    oracle: Oracle, rows: Tensor, eps: Tensor, walk: Callable[[Walker], Asking[None]], first: int | None = None
) -> None:
    """Until each row is broken within its eps, is out of queries, or its walk ends.

    With `first`, only so many set out at once, and two more for each that ends: later ones gain from what was learned.
    """
    search, waiting = oracle.search, deque(rows.tolist())
    every = torch.arange(len(search.images), device=rows.device)
    goals = torch.zeros_like(search.distance).index_put((rows,), eps.double())
    walks: dict[int, tuple[Walker, Asking[None]]] = {}
    answers: dict[int, list[bool] | None] = {}
    while answers or waiting:
        ended = len(walks) - len(answers)
        while waiting and len(answers) < (first or len(every)) + ended:
            walker = Walker(search, row := waiting.popleft(), search.images[row, None], 0.0)
            walks[row], answers[row] = (walker, walk(walker)), None
        aims = search.radii[search.level].maximum(goals)
        left = ((oracle.budget - oracle.spent) * search.survives(every, goals)).tolist()
        asked, aim_of = {}, aims.tolist()
        for row, answer in answers.items():
            walker, steps = walks[row]
            walker.aim = aim_of[row]
            if left[row] and (points := _resume(steps, answer)) is not None:
                asked[row] = points[: left[row]]
            else:
                steps.close()
        answers = _ask(oracle, asked, aims) if asked else {}


def _ask(oracle: Oracle, asked: dict[int, Tensor], aims: Tensor) -> dict[int, list[bool] | None]:
    rows = oracle.spent.new_tensor([row for row, points in asked.items() for _ in range(len(points))])
    fooled = iter(oracle.fools(rows, torch.cat([*asked.values()]), aims[rows]).tolist())
    return {row: [next(fooled) for _ in range(len(points))] for row, points in asked.items()}


def _resume(walk: Asking[None], answer: list[bool] | None) -> Tensor | None:
    try:
        return next(walk) if answer is None else walk.send(answer)
    except StopIteration:
        return None
