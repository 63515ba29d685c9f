"""The bookkeeping of one run of a gradient attack."""

import torch
from torch import Tensor

from brinell.attacks.named.losses import Aim, Loss, way_left
from brinell.attacks.named.patience import FAR, Patience, may_give_up
from brinell.attacks.screening import screen
from brinell.core.norms import per_image, pick
from brinell.core.search import Search
from brinell.eps import within

_LEAST_STEPS = 4


class Attempt:
    """The images still under attack. Every tensor attribute has one row per image, so all shrink together."""

    def __init__(self, search: Search, rows: Tensor, eps: Tensor, loss: Loss, target: Tensor | None = None) -> None:
        self.search, self.norm, self._loss = search, search.norm, loss
        self.rows, self.eps, self.aim = rows, eps, Aim(search.goal[rows], target)
        self.images = self.points = search.images[rows]
        self._patience: Patience | None = None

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
        if search.model.eight_bit and len(self):
            self._submit_at_edge()

    def _submit_at_edge(self) -> None:
        """Rounding to 8 bits undoes a failure that is just over the boundary, so take its direction out to eps."""
        search = self.search
        radius = search.radii[search.level[self.rows]]
        near = self.size() <= pick(self.fails(), FAR * radius, radius)
        if near.any():
            images, radius = self.images[near], radius[near]
            change = self.norm.unit(self.points[near] - images) * per_image(radius, images)
            search.query(self.rows[near], self.norm.project(images + change, images, radius))
            self.drop_broken()

    def allow(self, steps: int, patient: bool) -> None:
        """Set the budget against which `give_up` judges progress."""
        if may_give_up(self.search, patient):
            self.left = self._way_left(self.search.clean_logits[self.rows])
            self._patience = Patience(self.search, self.rows, self.left, steps, _LEAST_STEPS)

    def give_up(self, done: int) -> None:
        """After a measurement: let the images go that are plainly out of this run's reach."""
        if self._patience is None or not len(self):
            return
        self.left = self.left.minimum(self._way_left(self.logits))
        if done in self._patience.checks:
            self.keep(~self._patience.hopeless(done, self.rows, self.left, self._reach()))

    def _way_left(self, logits: Tensor) -> Tensor:
        return way_left(self._loss, self.aim, logits)

    def _reach(self) -> Tensor:
        """What the linearised loss could still gain in the whole ball. A zero gradient sets no limit."""
        gradient = self.gradient.double()
        slope, gained = self.norm.dual_size(gradient), (gradient * (self.points - self.images)).flatten(1).sum(1)
        return (slope * self.eps - gained).where(slope > 0, torch.inf)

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
