"""What a search knows about each pair of an image and a rival class, and what that earns it."""

import torch
from torch import Tensor

from brinell.attacks.windows import Windows
from brinell.core.margins import rival_margins
from brinell.core.search import Search


class Pairs:
    """Tables by image and rival. They describe each image at its present level only."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self.windows = Windows(len(search.radii), search.images.device)
        self.level = search.level
        self.clean = rival_margins(search.clean_logits, search.labels).float()
        self.lowest = self.clean.clone()
        self.removed = torch.zeros_like(self.clean[:, 0])
        """Per image, the most margin removed against any rival."""
        self.steps = torch.zeros_like(self.clean, dtype=torch.long)
        """Gradients taken in a pair's first run."""
        self.restarts = torch.zeros_like(self.steps)
        self.owed = torch.zeros_like(self.steps)
        """Steps that a pair gets whatever its score."""
        self.promised = torch.full_like(self.clean, torch.inf)
        """The margin that a pair's first gradient predicts, until a step has tested it."""
        self.after_one_step = torch.full_like(self.clean, torch.nan)
        self.tried_share = torch.zeros_like(self.clean)
        """The furthest out in its window that a pair has been when it was given a step."""
        self.untried_share = torch.zeros_like(self.clean)

    def follow_search(self) -> None:
        """Start afresh on the images that have dropped to a smaller radius."""
        level = self._search.level
        rows = (level != self.level).nonzero()[:, 0]
        self.level = level
        self.lowest[rows] = self.clean[rows]
        self.after_one_step[rows], self.promised[rows] = torch.nan, torch.inf
        for table in (self.removed, self.steps, self.restarts, self.owed, self.tried_share, self.untried_share):
            table[rows] = 0

    def observe(self, row: Tensor, margins: Tensor) -> None:
        """One forward pass updates all of an image's pairs."""
        self.lowest.scatter_reduce_(0, row[:, None].expand_as(margins), margins, "amin")
        self.removed[row] = (self.clean[row] - self.lowest[row]).nan_to_num(0, 0, 0).amax(1)

    def share_of_window(self, row: Tensor, rival: Tensor) -> Tensor:
        """Score over window, for pairs that have had a gradient."""
        promised = self.promised[row, rival]
        removed = self.removed[row].maximum(self.clean[row, rival] - promised)
        score = self.lowest[row, rival].minimum(promised) / removed
        return score / self.windows.tried(self.level[row], self.steps[row, rival] - 1, self.restarts[row, rival])

    def next_rivals(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Each image's nearest untried rivals, and their scores over their window.

        An image that has had no step gets its nearest rival at a share of 0, and no other.
        """
        untried = self.steps[rows] == 0
        lowest, rivals = self.lowest[rows].where(untried, torch.inf).topk(min(count, untried.shape[1]), largest=False)
        opened = (~untried).sum(1, keepdim=True)
        rank = opened + torch.arange(rivals.shape[1], device=rows.device)
        share = lowest / self._usual_removed(rows)[:, None] / self.windows.untried(rank)
        return rivals, share.where(opened > 0, torch.where(rank == 0, 0, torch.inf))

    def _usual_removed(self, rows: Tensor) -> Tensor:
        """Margin removed, but no less than on the median image: the first rival may be a slow one."""
        radius = self._search.radii[self.level].float()
        slope = (self.removed / radius).where(self.removed > 0, torch.nan).nanmedian()
        return self.removed[rows].fmax(slope * radius[rows])
