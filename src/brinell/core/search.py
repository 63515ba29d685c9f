"""The judge. Attacks only propose points; this decides which are failures and keeps the closest."""

from collections.abc import Sequence

import torch
from torch import Tensor

from brinell.core.batch import to_eight_bit
from brinell.core.margins import margin, predictions
from brinell.core.model import Model
from brinell.core.norms import Norm
from brinell.eps import floor_to_level, within


class Search:
    """The state of an attack on some images, over a grid of radii."""

    def __init__(
        self, model: Model, images: Tensor, labels: Tensor, norm: Norm, grid: Sequence[float], seed: int
    ) -> None:
        if model.eight_bit:
            images, grid = to_eight_bit(images), [floor_to_level(eps) for eps in grid]
        self.model, self.images, self.labels, self.norm = model, images, labels, norm
        self.generator = torch.Generator().manual_seed(seed)
        self.radii = torch.tensor(sorted({0.0, *grid}), dtype=torch.float64, device=images.device)
        """The grid with 0 in front. An image's level is an index into this."""
        self.clean_logits = model.logits(images)
        self.clean_margin = margin(self.clean_logits, labels)
        self.prediction = predictions(self.clean_logits)
        self.adversarial = images.clone()
        self.distance = torch.where(self.prediction == labels, torch.inf, 0.0).double()

    @property
    def level(self) -> Tensor:
        """The largest radius that each image still survives; 0 where nothing is left to search."""
        return torch.logical_not(within(self.distance[:, None], self.radii[1:])).sum(1)

    def standing(self) -> Tensor:
        """The rows that still survive some radius."""
        return self.level.nonzero()[:, 0]

    def shuffled(self, rows: Tensor) -> Tensor:
        return rows[torch.randperm(len(rows), generator=self.generator)]

    def size(self, rows: Tensor, points: Tensor) -> Tensor:
        return self.norm.size(points - self.images[rows]).double()

    def fails(self, rows: Tensor, logits: Tensor) -> Tensor:
        """Whether each answer is wrong by enough that another batch size would agree."""
        labels = self.labels[rows]
        return (predictions(logits) != labels) & (margin(logits, labels) <= -self.model.noise)

    def query(self, rows: Tensor, points: Tensor) -> Tensor:
        """Score points on the deployed model, keep those that are closer failures, return the logits."""
        points = to_eight_bit(points) if self.model.eight_bit else points
        logits = self.model.logits(points)
        distance = self.size(rows, points)
        flat = points.flatten(1)
        valid = (flat.amin(1) >= 0) & (flat.amax(1) <= 1) & within(distance, self.radii[-1])
        answers = predictions(logits)
        for index in (valid & self.fails(rows, logits)).nonzero()[:, 0].tolist():
            row = rows[index]
            if distance[index] < self.distance[row]:
                self.distance[row] = distance[index]
                self.adversarial[row] = points[index]
                self.prediction[row] = answers[index]
        return logits

    def propose(self, rows: Tensor, points: Tensor, logits: Tensor) -> None:
        """Confirm on the deployed model those points that a stand-in's logits call failures."""
        suspects = predictions(logits) != self.labels[rows]
        if suspects.any():
            self.query(rows[suspects], points[suspects])
