"""Gradient descents on the margin of one image against one rival class.

Descents of different images, radii and ages share a batch.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import torch
from torch import Tensor

from brinell.core.norms import per_image
from brinell.core.search import Search

FIRST_RUN_STEPS = 12
_TILTED_STEPS = 4


class _Attempt(NamedTuple):
    step: float
    """In units of eps."""
    momentum: float
    rival_weight: float = 1
    true_weight: float = 1
    """With `rival_weight`, the loss of the first few steps. Later ones use the plain margin."""
    from_best: bool = False


# A first run's step falls as 1/sqrt(age), so it is near its best whenever it is stopped. A restart's
# stays large for long, which averages over the network's kinks and finds minima that a quick descent
# passes by. Random starts mostly end in the same minimum; beginning by only raising the rival, or by
# only lowering the true class, leads to others. A second descent from the best point wins near ties.
_ATTEMPTS = (
    _Attempt(3, 0.4),
    _Attempt(6, 0.2),
    _Attempt(6, 0.2, true_weight=0),
    _Attempt(3, 0.2, from_best=True),
    _Attempt(6, 0.2, rival_weight=0),
    _Attempt(6, 0.5),
    _Attempt(3, 0.2, from_best=True),
)
MOST_RESTARTS = len(_ATTEMPTS) - 1


@dataclass
class Descents:
    """One descent per entry of each tensor."""

    row: Tensor
    rival: Tensor
    radius: Tensor
    attempt: Tensor
    """0 for a pair's first run, from the clean image; then 1, 2, ... for restarts."""
    horizon: Tensor
    """The most gradients that it takes."""
    age: Tensor
    """Gradients taken so far."""
    point: Tensor
    mean: Tensor
    mean_square: Tensor

    @classmethod
    def first_runs(cls, search: Search, row: Tensor, rival: Tensor) -> Self:
        radius, point = search.radii[search.level[row]], search.images[row]
        attempt, age, horizon = torch.zeros_like(row), torch.zeros_like(row), torch.full_like(row, FIRST_RUN_STEPS)
        return cls(row, rival, radius, attempt, horizon, age, point, torch.zeros_like(point), torch.zeros_like(point))

    @classmethod
    def restarts(
        cls, search: Search, row: Tensor, rival: Tensor, attempt: Tensor, horizon: Tensor, best: Tensor
    ) -> Self:
        """`best` holds the point of lowest margin for each row."""
        new = cls.first_runs(search, row, rival)
        new.attempt, new.horizon = attempt, horizon
        corner = search.norm.sample(new.point, new.radius, search.generator)
        new.point = best.where(per_image(new._setting("from_best"), best) > 0, corner)
        return new

    def _setting(self, name: str) -> Tensor:
        return self.point.new_tensor([getattr(attempt, name) for attempt in _ATTEMPTS])[self.attempt]

    @property
    def restart(self) -> Tensor:
        return self.attempt > 0

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(torch.cat([getattr(self, name), getattr(other, name)]) for name in names))

    def measure(self, search: Search) -> tuple[Tensor, Tensor]:
        """Take the logits and the gradient at each point, and show the judge any failure."""
        goal, tilted = search.goal[self.row], self.age < _TILTED_STEPS
        rival_weight, true_weight = (self._setting(name).where(tilted, 1) for name in ("rival_weight", "true_weight"))

        def loss(logits: Tensor, index: Tensor) -> Tensor:
            rival, mean = logits.gather(1, self.rival[index, None])[:, 0], logits.mean(1)
            return rival_weight[index] * (rival - mean) - true_weight[index] * (goal[index].lead(logits) - mean)

        logits, gradient = search.model.gradients(self.point, loss)
        search.propose(self.row, self.point, logits)
        return logits, gradient

    def step(self, search: Search, gradient: Tensor) -> None:
        """Move each pixel by its mean gradient over its root mean square.

        Pixels that keep their sign run to the edge of the ball; those that waver settle inside.
        """
        self.age += 1
        age = self.age.to(gradient.dtype)
        # Tiny gradients would underflow when squared.
        gradient = gradient / per_image(search.norm.size(gradient), gradient).clamp_min(1e-37)
        momentum = self._setting("momentum")
        self.mean.lerp_(gradient, per_image((1 - momentum) / (1 - momentum**age), gradient))
        self.mean_square.lerp_(gradient.square(), per_image(1 / age, gradient))
        cosine = (1 + torch.cos(torch.pi * (age - 1) / self.horizon)) / 2
        length = self._setting("step") * cosine.where(self.restart, age.rsqrt())
        move = self.mean * (self.mean_square + 1e-30).rsqrt_() * per_image(length * self.radius, gradient)
        self.point = search.norm.project(move.add_(self.point), search.images[self.row], self.radius)

    def resize(self, search: Search, radius: Tensor) -> None:
        """Carry the descents to other radii, keeping the directions they have found."""
        images = search.images[self.row]
        scaled = images.lerp(self.point, per_image(radius / self.radius, images))
        self.point, self.radius = search.norm.project(scaled, images, radius), radius

    def crossing(self, search: Search, margins: Tensor) -> Tensor:
        """The radius at which the margin would reach 0, if it fell in a straight line to these points."""
        clean = search.clean_margin[self.row]
        return (self.radius * clean / (clean - margins)).where(margins < clean, 2 * self.radius)
