"""Gradient descents on the margin of one image against one rival class.

Descents of different images, radii and ages share a batch.
"""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from brinell.core.norms import per_image
from brinell.core.search import Search

FIRST_RUN_STEPS = 12

# Steps are in units of eps. A first run's step falls as 1/sqrt(age), so it is near its best
# whenever it is stopped. A restart's stays large for long, which averages over the network's kinks
# and finds minima that a quick descent passes by.
_FIRST_RUN_STEP, _FIRST_RUN_MOMENTUM = 3.0, 0.4
_RESTART_STEP, _RESTART_MOMENTUM = 6.0, 0.2
_TILTED_STEPS = 4


@dataclass
class Descents:
    """One descent per entry of each tensor."""

    row: Tensor
    rival: Tensor
    radius: Tensor
    attempt: Tensor
    """0 for a pair's first run, from the clean image; then 1, 2, ... for restarts from random points."""
    horizon: Tensor
    """The most gradients that it takes."""
    age: Tensor
    """Gradients taken so far."""
    point: Tensor
    mean: Tensor
    mean_square: Tensor

    @classmethod
    def start(cls, search: Search, row: Tensor, rival: Tensor, attempt: Tensor, horizon: Tensor) -> Self:
        radius, point, restart = search.radii[search.level[row]], search.images[row], attempt > 0
        point[restart] = search.norm.sample(point[restart], radius[restart], search.generator)
        zeros = torch.zeros_like(point)
        return cls(row, rival, radius, attempt, horizon, torch.zeros_like(row), point, zeros, zeros.clone())

    @classmethod
    def first_runs(cls, search: Search, row: Tensor, rival: Tensor) -> Self:
        return cls.start(search, row, rival, torch.zeros_like(row), torch.full_like(row, FIRST_RUN_STEPS))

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
        """Take the logits and the gradient at each point, and show the judge any failure.

        Random starts mostly end in one minimum. So of every three restarts, one begins by only
        raising the rival and one by only lowering the true class, which lead to different ones.
        """
        tilt = (self.attempt % 3).where(self.age < _TILTED_STEPS, 1).where(self.restart, 1)
        weights = self.point.new_zeros(len(self), search.model.class_count)
        weights.scatter_(1, self.rival[:, None], (tilt != 0).to(weights)[:, None])
        weights.scatter_(1, search.labels[self.row, None], -(tilt != 2).to(weights)[:, None])
        logits, gradient = search.model.gradients(self.point, weights - weights.mean(1, keepdim=True))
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
        momentum = torch.where(self.restart, _RESTART_MOMENTUM, _FIRST_RUN_MOMENTUM)
        self.mean.lerp_(gradient, per_image((1 - momentum) / (1 - momentum**age), gradient))
        self.mean_square.lerp_(gradient.square(), per_image(1 / age, gradient))
        cosine = (1 + torch.cos(torch.pi * (age - 1) / self.horizon)) / 2
        length = torch.where(self.restart, _RESTART_STEP * cosine, _FIRST_RUN_STEP * age.rsqrt())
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
