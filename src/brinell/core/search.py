"""The judge. Attacks only propose points; this decides which are failures and keeps the closest."""

from collections.abc import Sequence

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
        if model.eight_bit:
            images = to_eight_bit(images)
            grid = [floor_to_level(eps) for eps in grid] if isinstance(norm, Linf) else grid
        self.model, self.images, self.goal, self.norm = model, images, goal, norm
        self.generator = torch.Generator().manual_seed(seed)
        self.radii = torch.tensor(sorted({0.0, *grid}), dtype=torch.float64, device=images.device)
        """The grid with 0 in front. An image's level is an index into this."""
        self.clean_logits = model.logits(images)
        self.clean_margin = goal.margin(self.clean_logits)
        self.prediction = predictions(self.clean_logits)
        self.adversarial = images.clone()
        right = (self.prediction == goal.labels) & ~goal.reached(self.clean_logits)
        self.distance = torch.where(right, torch.inf, 0.0).double()
        self.attacked = right & goal.wanted.any(1)
        """The images that a success rate divides by."""
        self.rejected = 0
        """Points from a user's attack that lay outside the ball or [0, 1]."""

    @property
    def level(self) -> Tensor:
        """The largest radius that each image still survives; 0 where nothing is left to search."""
        return torch.logical_not(within(self.distance[:, None], self.radii[1:])).sum(1) * self.attacked

    def standing(self) -> Tensor:
        """The rows that still survive some radius."""
        return self.level.nonzero()[:, 0]

    def survives(self, rows: Tensor, eps: Tensor) -> Tensor:
        return torch.logical_not(within(self.distance[rows], eps))

    def shuffled(self, rows: Tensor) -> Tensor:
        return rows[torch.randperm(len(rows), generator=self.generator)]

    def size(self, rows: Tensor, points: Tensor) -> Tensor:
        return self.norm.size(points - self.images[rows]).double()

    def fails(self, rows: Tensor, logits: Tensor) -> Tensor:
        """Whether each answer is a failure by enough that another batch size would agree."""
        goal = self.goal[rows]
        return goal.reached(logits) & (goal.margin(logits) <= -self.model.noise)

    def query(self, rows: Tensor, points: Tensor) -> Tensor:
        """Score points on the deployed model, keep those that are closer failures, return the logits."""
        if self.model.eight_bit:
            points = self.norm.on_levels(points, self.images[rows], self.size(rows, points))
        logits = self.model.logits(points)
        failed = self.fails(rows, logits).nonzero()[:, 0]
        if len(failed):
            self._keep_closest(rows[failed], points[failed], predictions(logits[failed]))
        return logits

    def propose(self, rows: Tensor, points: Tensor, logits: Tensor) -> None:
        """Confirm on the deployed model those points that a stand-in's logits call failures."""
        suspects = self.goal[rows].reached(logits).nonzero()[:, 0]
        if len(suspects):
            self.query(rows[suspects], points[suspects])

    def _keep_closest(self, rows: Tensor, points: Tensor, answers: Tensor) -> None:
        distance, flat = self.size(rows, points), points.flatten(1)
        valid = (flat.amin(1) >= 0) & (flat.amax(1) <= 1) & within(distance, self.radii[-1])
        closer = (valid & (distance < self.distance[rows])).nonzero()[:, 0]
        closest = closer[best_per_row(rows[closer], distance[closer])]
        rows = rows[closest]
        self.distance[rows], self.prediction[rows] = distance[closest], answers[closest]
        self.adversarial[rows] = points[closest]


def best_per_row(rows: Tensor, values: Tensor) -> Tensor:
    """Where a row occurs several times: the index of its first lowest value."""
    order = values.argsort(stable=True)
    order = order[rows[order].argsort(stable=True)]
    return order[rows[order].diff(prepend=rows.new_full((1,), -1)) > 0]
