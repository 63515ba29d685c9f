"""Gradient descents on the margin of one image against one rival class.

Descents of different images, radii and ages share a batch.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from brinell.attacks.strides import Attempt, Stride
from brinell.core.norms import L1, Linf, Norm, per_image, rescaled, room
from brinell.core.search import Search

FIRST_RUN_STEPS = 12
_TILTED_STEPS = 4
# A smoothed restart ends at this share of its first softness, and forgets old gradients this fast.
_LAST_SOFTNESS, _FORGETTING = 1 / 20, 0.5
# A larger ball has shrunk to eps after this share of the steps.
_SHRINKING = 0.6
# For an aimed attack, classes this near the top share the gradient: a part of the clean margin per eps of step.
_BLUR = 0.025


@dataclass
class Descents:
    """One descent per entry of each tensor."""

    stride: Stride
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
    def first_runs(cls, search: Search, stride: Stride, row: Tensor, rival: Tensor) -> Self:
        radius, point = search.radii[search.level[row]], search.images[row]
        attempt, age, horizon = torch.zeros_like(row), torch.zeros_like(row), torch.full_like(row, FIRST_RUN_STEPS)
        mean, mean_square = torch.zeros_like(point), torch.zeros_like(point)
        return cls(stride, row, rival, radius, attempt, horizon, age, point, mean, mean_square)

    def as_restarts(self, search: Search, attempt: Tensor, horizon: Tensor, best: Tensor) -> Self:
        """`best` holds the point of lowest margin for each row."""
        self.attempt, self.horizon = attempt, horizon
        corner = search.norm.sample(self.point, self.radius * self.slack, search.generator)
        self.point = best.where(per_image(self._setting("from_best"), best) > 0, corner)
        return self

    def _setting(self, name: str) -> Tensor:
        table = _settings(self.stride, self.point.dtype, self.point.device)
        return table[Attempt._fields.index(name)][self.attempt]

    @property
    def restart(self) -> Tensor:
        return self.attempt > 0

    def __len__(self) -> int:
        return len(self.row)

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)[1:]]

    def __getitem__(self, chosen: Tensor) -> Self:
        # One look-up of a mask, as each waits for the device.
        index = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen
        return type(self)(self.stride, *(values[index] for values in self._tensors()))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.stride, *map(torch.cat, zip(self._tensors(), other._tensors(), strict=True)))

    def measure(self, search: Search) -> tuple[Tensor, Tensor]:
        """Take the logits and the gradient at each point, and show the judge any failure."""
        logits, gradient = self.gradients(search)
        inside = self.slack == 1
        search.propose(self.row, self.point, logits.where(inside[:, None], search.clean_logits[self.row]))
        return logits, gradient

    def gradients(self, search: Search) -> tuple[Tensor, Tensor]:
        goal, tilted = search.goal[self.row], self.age < _TILTED_STEPS
        rival_weight, true_weight = (self._setting(name).where(tilted, 1) for name in ("rival_weight", "true_weight"))
        blur = (search.clean_margin[self.row] * _BLUR * self._length).clamp(1e-12, 1e12)

        def loss(logits: Tensor, index: Tensor) -> Tensor:
            rival, mean = logits.gather(1, self.rival[index, None])[:, 0], logits.mean(1)
            return rival_weight[index] * (rival - mean) - true_weight[index] * (
                goal[index].lead(logits, blur[index]) - mean
            )

        softness = self._setting("softness") * self._decay(torch.full_like(blur, _LAST_SOFTNESS), 0.8)
        return search.model.gradients(self.point, loss, softness if self.stride.smoothed else None)

    @property
    def slack(self) -> Tensor:
        """The factor by which each point may lie outside its ball at its age."""
        return 1 + (self._setting("slack") - 1) * (1 - self.age / (_SHRINKING * self.horizon)).clamp_min(0)

    def _decay(self, last: Tensor, power: float) -> Tensor:
        """From 1: in a restart evenly, on a log scale, to `last`, or by a cosine to 0; in a first run by a power."""
        age = self.age.to(self.point.dtype)
        cosine = (1 + torch.cos(torch.pi * age / self.horizon)) / 2
        return (last ** (age / (self.horizon - 1))).where(last > 0, cosine).where(self.restart, (age + 1) ** -power)

    @property
    def _length(self) -> Tensor:
        """Of the next step, in units of eps."""
        return self._setting("step") * self._decay(self._setting("last_step"), 0.5)

    def step(self, search: Search, gradient: Tensor) -> None:
        images, age = search.images[self.row], self.age.to(gradient.dtype) + 1
        memory = (1 / age).clamp_min(_FORGETTING * self.stride.smoothed)
        gradient, momentum = rescaled(gradient), self._setting("momentum")
        self.mean.lerp_(gradient, per_image((1 - momentum) / (1 - momentum**age), gradient))
        self.mean_square.lerp_(gradient.square(), per_image(memory, gradient))
        point = self._move(search.norm, images).mul_(per_image(self._length, images)).add_(self.point)
        if self.stride.luck:
            point = self._jittered(search, point, images)
        self.age = self.age + 1
        self.point = search.norm.project(point, images, self.radius * self.slack)

    def _move(self, norm: Norm, images: Tensor) -> Tensor:
        """A step of about eps: the mean gradient over its root mean square, so that it shrinks where they waver.

        In L-inf that holds for each pixel alone: those that keep their sign run to the edge of the ball.
        """
        if isinstance(norm, Linf):
            return self.mean * (self.mean_square + 1e-30).rsqrt_() * per_image(self.radius, images)
        movable = self.mean_square * (room(self.point, self.mean) > 0)
        if isinstance(norm, L1):
            length, squared = self.radius.clamp_max(0.5), movable.flatten(1).amax(1)
        else:
            length, squared = self.radius, movable.flatten(1).sum(1)
        return self.mean * per_image(length / squared.sqrt().clamp_min(1e-6), images)

    def _jittered(self, search: Search, point: Tensor, images: Tensor) -> Tensor:
        """Send some pixels to a random side, fewer and fewer over the first half of a descent."""
        share = per_image(self._setting("jitter") * (1 - 2 * self.age / self.horizon), point)
        if not (share > 0).any():
            return point
        dice = torch.rand(point.shape, generator=search.generator).to(point)
        reach = per_image(self.radius / search.norm.diameter(images), point)
        return (images + reach * (2 * dice - share).sign()).where(dice < share, point)

    def resize(self, search: Search, radius: Tensor) -> None:
        """Carry the descents to other radii, keeping the directions they have found."""
        images = search.images[self.row]
        scaled = images.lerp(self.point, per_image(radius / self.radius, images))
        self.point, self.radius = search.norm.project(scaled, images, radius), radius

    def crossing(self, search: Search, margins: Tensor) -> Tensor:
        """The radius at which the margin would reach 0, if it fell in a straight line to these points."""
        clean = search.clean_margin[self.row]
        return (self.radius * clean / (clean - margins)).where(margins < clean, 2 * self.radius)


@functools.cache
def _settings(stride: Stride, dtype: torch.dtype, device: torch.device) -> Tensor:
    """By field of an Attempt, and by attempt."""
    return torch.tensor(stride.attempts, dtype=dtype, device=device).T
