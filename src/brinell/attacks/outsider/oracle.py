"""The model as an outsider has it: answers for queries, of which each image has only so many."""

from collections.abc import Sequence

import torch
from torch import Tensor

from brinell.core.model import Model
from brinell.core.search import Search
from brinell.eps import within
from brinell.progress import OnShare


class Oracle:
    def __init__(
        self, search: Search, budget: int, surrogates: Sequence[Model] = (), on_progress: OnShare = lambda _: None
    ) -> None:
        self.search, self.budget, self.surrogates, self._on_progress = search, budget, surrogates, on_progress
        self.spent = torch.ones_like(search.ceiling)
        """Each image's queries so far. The first was the clean image."""
        self.needed = search.distance.new_full((len(search.images), len(search.radii)), torch.inf)
        """By image and radius of the search: the queries spent when a failure within it was first found."""

    def going(self, rows: Tensor, eps: Tensor, queries: int = 1) -> Tensor:
        """Whether each row still survives its eps, and can afford this many more queries."""
        return self.search.survives(rows, eps) & (self.spent[rows] + queries <= self.budget)

    def ask(self, rows: Tensor, points: Tensor) -> Tensor:
        """The logits of the points, which the search judges. A row may occur several times."""
        self._pay(rows)
        logits = self.search.query(rows, points)
        self._note_failures(rows)
        return logits

    def fools(self, rows: Tensor, points: Tensor, eps: Tensor) -> Tensor:
        """Whether each point gets a wanted answer. Only those within their eps are judged.

        The others feel their way along the boundary, where another batch size may give another answer.
        """
        search = self.search
        self._pay(rows)
        points = search.as_sent(rows, points)
        logits = search.model.logits(points)
        fooled = search.fails(rows, logits)
        claimed = fooled.nonzero()[:, 0]
        if len(claimed := claimed[within(search.size(rows[claimed], points[claimed]), eps[claimed])]):
            search.keep_closest(rows[claimed], points[claimed], logits[claimed])
            self._note_failures(rows)
        return fooled

    def _pay(self, rows: Tensor) -> None:
        self.spent.index_add_(0, rows, torch.ones_like(rows))
        assert int(self.spent.max()) <= self.budget, "An attack overspent its queries."
        self._on_progress(int(self.spent.sum()) / (self.budget * len(self.spent)))

    def _note_failures(self, rows: Tensor) -> None:
        broken = within(self.search.distance[rows, None], self.search.radii)
        self.needed[rows] = self.needed[rows].minimum(self.spent[rows, None].double().where(broken, torch.inf))
