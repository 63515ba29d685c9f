"""The best change found so far for each image of a search with scores."""

import torch
from torch import Tensor

from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.beliefs import Attention, Slope
from brinell.core.norms import per_image


class Standing:
    """A change is in units of eps. `at` indexes the rows given here, broken ones included."""

    def __init__(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> None:
        self._oracle, self._rows, search = oracle, rows, oracle.search
        self.eps, self.images, self.goal, self.norm = eps, search.images[rows], search.goal[rows], search.norm
        self.change, self.logits = torch.zeros_like(self.images), search.clean_logits[rows]
        self.clean_logits = self.logits.clone()
        self.cost = self._cost(torch.arange(len(rows), device=rows.device), self.logits)
        self.age = torch.zeros(len(rows))
        """The replies that told something. Rounded scores tie on small changes, which must not get smaller still."""
        self.slope, self.attention = Slope(self.images), Attention(self.images)
        self._started = False

    def points(self, at: Tensor, change: Tensor) -> Tensor:
        return self.images.index_select(0, at).addcmul_(change, per_image(self.eps[at], change)).clamp_(0, 1)

    def change_to(self, at: Tensor, points: Tensor) -> Tensor:
        return (points - self.images[at]).div_(per_image(self.eps[at], points))

    def inside(self, at: Tensor, change: Tensor) -> Tensor:
        """The nearest change that the norm and [0, 1] allow."""
        images, eps = self.images[at], self.eps[at]
        return self.change_to(at, self.norm.project((change * per_image(eps, images)).add_(images), images, eps))

    def attempt(self, at: Tensor, change: Tensor) -> Tensor:
        """Ask, keep each change that is the first or no worse, and return by how much it was better."""
        logits = self._oracle.ask(self._rows[at], self.points(at, change))
        cost = self._cost(at, logits)
        gain = (self.cost[at] - cost).nan_to_num(0, 0, 0)
        if self._started:
            step = self.change.index_select(0, at).neg_().add_(change)
            self.slope.learn(at, step, gain)
            self.attention.learn(at, step, gain)
        kept = (cost <= self.cost[at]) | (not self._started)
        self.change[at[kept]], self.logits[at[kept]], self.cost[at[kept]] = change[kept], logits[kept], cost[kept]
        self.age[at.cpu()] += (gain != 0).cpu()
        self._started = True
        return gain

    def _cost(self, at: Tensor, logits: Tensor) -> Tensor:
        return self.goal[at].cost(logits).nan_to_num(torch.inf)
