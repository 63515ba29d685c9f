"""The bookkeeping of one run of a gradient attack."""

from torch import Tensor

from brinell.attacks.named.losses import Aim, Loss
from brinell.attacks.screening import screen
from brinell.core.search import Search
from brinell.eps import within


class Attempt:
    """The images still under attack. Every tensor attribute has one row per image, so all shrink together."""

    def __init__(self, search: Search, rows: Tensor, eps: Tensor, loss: Loss, target: Tensor | None = None) -> None:
        self.search, self.norm, self._loss = search, search.norm, loss
        self.rows, self.eps, self.aim = rows, eps, Aim(search.goal[rows], target)
        self.images = self.points = search.images[rows]

    def __len__(self) -> int:
        return len(self.rows)

    def project(self, points: Tensor) -> Tensor:
        return self.norm.project(points, self.images, self.eps)

    def measure(self) -> None:
        """Take the logits, the loss and its gradient at the points."""
        self.logits, self.gradient = self.search.model.gradients(
            self.points, lambda logits, index: self._loss(self.aim[index], logits)
        )
        self.loss = self._loss(self.aim, self.logits)

    def submit(self) -> None:
        """Hand the measured points to the judge, and let the broken images go."""
        self.search.propose(self.rows, self.points, self.logits)
        self.drop_broken()

    def submit_unmeasured(self) -> None:
        """For a last step, whose gradient would be of no use."""
        if len(self):
            screen(self.search, self.rows, self.points)

    def submit_closer(self) -> None:
        """For an attack that roams beyond the ball: a confirmation is spent only on a failure that would count."""
        search, size = self.search, self.size()
        useful = self.fails() & (size < search.distance[self.rows]) & within(size, search.radii[-1])
        if useful.any():
            search.query(self.rows[useful], self.points[useful])
            self.drop_broken()

    def size(self) -> Tensor:
        return self.norm.size(self.points - self.images)

    def shortfall(self) -> Tensor:
        """With the margin loss: how far it must still rise for the judge to be sure of a failure."""
        return 2 * self.search.model.noise - self.loss

    def fails(self) -> Tensor:
        return self.search.fails(self.rows, self.logits)

    def drop_broken(self) -> None:
        self.keep(self.search.survives(self.rows, self.eps))

    def keep(self, chosen: Tensor) -> None:
        index = chosen.nonzero()[:, 0]
        if len(index) < len(self):
            for name, value in vars(self).items():
                if isinstance(value, Tensor | Aim):
                    setattr(self, name, value[index])


def pick(chosen: Tensor, these: Tensor, others: Tensor) -> Tensor:
    """Choose between two tensors image by image."""
    return these.where(chosen.view(-1, *[1] * (these.ndim - 1)), others)
