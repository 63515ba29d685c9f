"""The judge. Attacks only propose points; this decides which are failures and keeps the closest."""

import copy
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from brinell.core.batch import to_eight_bit
from brinell.core.goal import Goal
from brinell.core.margins import predictions
from brinell.core.model import Model
from brinell.core.norms import Linf, Norm
from brinell.eps import floor_to_level, within


class Search:
    """The state of an attack on some images, over a grid of radii."""

    def __init__(self, model: Model, images: Tensor, goal: Goal, norm: Norm, grid: Sequence[float], seed: int) -> None:
        images = to_eight_bit(images) if model.eight_bit else images
        self.model, self.images, self.goal, self.norm = model, images, goal, norm
        self.generator = torch.Generator().manual_seed(seed)
        self.radii = torch.tensor(searched_radii(model, norm, grid), dtype=torch.float64, device=images.device)
        """The grid with 0 in front. An image's level is an index into this."""
        # Every later verdict leans on these, so a random model's are the mean of many more draws.
        looks = [model.logits(images) for _ in range(model.draws)]
        self.clean_logits = torch.stack(looks).mean(0)
        self._blur = torch.stack([goal.margin(look) for look in looks]).std(0, correction=0).nan_to_num(0, 0, 0)
        """How far chance moves a random model's margin."""
        self.clean_margin = goal.margin(self.clean_logits)
        self._right = (predictions(self.clean_logits) == goal.labels) & ~goal.reached(self.clean_logits)
        self.attacked = self._right & goal.wanted.any(1)
        """The images that a success rate divides by."""
        self.ceiling = self.attacked * (len(self.radii) - 1)
        """The highest level at which each image is to be searched."""
        self.rejected = 0
        """Points from a user's attack that lay outside the ball or [0, 1]."""
        self.forget()

    def forget(self) -> None:
        """Drop every failure found."""
        self.adversarial, self.prediction = self.images.clone(), predictions(self.clean_logits)
        self.distance = torch.where(self._right, torch.inf, 0.0).double()
        self.rival = self.goal.margins(self.clean_logits).argmin(1)
        """The wanted class that leads at `adversarial`."""

    def alone(self) -> Self:
        """A search of the same images that has found nothing yet."""
        fresh = copy.copy(self)
        fresh.forget()
        return fresh

    def take_over(self, other: Self) -> None:
        """Keep, per image, the closer of the two searches' failures."""
        closer = (other.distance < self.distance).nonzero()[:, 0]
        for name in ("distance", "adversarial", "prediction", "rival"):
            getattr(self, name)[closer] = getattr(other, name)[closer]

    def confirm(self, draft: Self) -> None:
        """Of the closer failures that a search on a copy found, keep those that the deployed model has too."""
        closer = (draft.distance < self.distance).nonzero()[:, 0]
        if len(closer):
            self.query(closer, draft.adversarial[closer])

    def stay_below(self, known: Tensor) -> None:
        """Leave out the radii at which an earlier search found these distances."""
        self.ceiling = self.ceiling.minimum(self._level_of(known))

    def _level_of(self, distance: Tensor) -> Tensor:
        return torch.logical_not(within(distance[:, None], self.radii[1:])).sum(1)

    @property
    def level(self) -> Tensor:
        """The largest radius that each image still survives; 0 where nothing is left to search."""
        return self._level_of(self.distance).minimum(self.ceiling)

    def standing(self) -> Tensor:
        """The rows that still survive some radius."""
        return self.level.nonzero()[:, 0]

    def broken(self) -> Tensor:
        """The rows on which this search has found a failure."""
        return ((self.distance > 0) & self.distance.isfinite()).nonzero()[:, 0]

    def survives(self, rows: Tensor, eps: Tensor) -> Tensor:
        return torch.logical_not(within(self.distance[rows], eps))

    def shuffled(self, rows: Tensor) -> Tensor:
        return rows[torch.randperm(len(rows), generator=self.generator)]

    def size(self, rows: Tensor, points: Tensor) -> Tensor:
        return self.norm.size(points - self.images[rows]).double()

    def fails(self, rows: Tensor, logits: Tensor) -> Tensor:
        """Whether each answer is a failure by enough that another batch size would agree.

        On a random model a near miss is a failure too, until a vote on fresh draws has settled it.
        """
        goal = self.goal[rows]
        if self.model.draws > 1:
            return goal.margin(logits) <= self._blur[rows]
        return goal.reached(logits) & (goal.margin(logits) <= -self.model.noise)

    def as_sent(self, rows: Tensor, points: Tensor) -> Tensor:
        """The points as the deployed model can take them."""
        if not self.model.eight_bit:
            return points
        return self.norm.on_levels(points, self.images[rows], self.size(rows, points))

    def query(self, rows: Tensor, points: Tensor) -> Tensor:
        """Score points on the deployed model, keep those that are closer failures, return the logits."""
        points = self.as_sent(rows, points)
        logits = self.model.logits(points)
        failed = self.fails(rows, logits).nonzero()[:, 0]
        if len(failed):
            self.keep_closest(rows[failed], points[failed], logits[failed])
        return logits

    def propose(self, rows: Tensor, points: Tensor, logits: Tensor) -> None:
        """Confirm on the deployed model those points that a stand-in's logits call failures."""
        failed = self.goal[rows].reached(logits) if self.model.draws == 1 else self.fails(rows, logits)
        suspects = failed.nonzero()[:, 0]
        if len(suspects):
            self.query(rows[suspects], points[suspects])

    def keep_closest(self, rows: Tensor, points: Tensor, logits: Tensor) -> None:
        """For points that the deployed model has failed on, with these logits."""
        distance, flat = self.size(rows, points), points.flatten(1)
        valid = (flat.amin(1) >= 0) & (flat.amax(1) <= 1) & within(distance, self.radii[-1])
        closer = (valid & (distance > 0) & (distance < self.distance[rows])).nonzero()[:, 0]
        closest = closer[best_per_row(rows[closer], distance[closer])]
        rows, logits = rows[closest], logits[closest]
        self.distance[rows], self.adversarial[rows] = distance[closest], points[closest]
        self.prediction[rows], self.rival[rows] = predictions(logits), self.goal[rows].margins(logits).argmin(1)


def searched_radii(model: Model, norm: Norm, grid: Sequence[float]) -> list[float]:
    """0, then the grid as far as the model can tell its radii apart."""
    whole_levels = model.eight_bit and isinstance(norm, Linf)
    return sorted({0.0, *(map(floor_to_level, grid) if whole_levels else grid)})


def best_per_row(rows: Tensor, values: Tensor) -> Tensor:
    """Where a row occurs several times: the index of its first lowest value."""
    order = values.argsort(stable=True)
    order = order[rows[order].argsort(stable=True)]
    return order[rows[order].diff(prepend=rows.new_full((1,), -1)) > 0]
