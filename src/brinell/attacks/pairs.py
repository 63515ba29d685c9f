"""What a search knows about each pair of an image and a rival class, and what that earns it."""

import torch
from torch import Tensor

from brinell.attacks.windows import Windows
from brinell.core.search import Search


class Pairs:
    """Tables by image and rival. They describe each image at its present level only."""

    def __init__(self, search: Search, windows: Windows) -> None:
        self._search = search
        self.windows = windows
        self.level = search.level
        self.clean = search.goal.margins(search.clean_logits).float()
        self.lowest = self.clean.clone()
        self.best_point = search.images.clone()
        self.removed = torch.zeros_like(self.clean[:, 0])
        """Per image, the most margin removed against any rival."""
        self._steepest = torch.zeros_like(self.removed)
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
        self.lowest[rows], self.best_point[rows] = self.clean[rows], self._search.images[rows]
        self.after_one_step[rows], self.promised[rows] = torch.nan, torch.inf
        self.removed[rows], self._steepest[rows] = 0, 0
        for table in (self.steps, self.restarts, self.owed, self.tried_share, self.untried_share):
            table[rows] = 0

    def observe(self, row: Tensor, points: Tensor, margins: Tensor) -> None:
        """One forward pass updates all of an image's pairs."""
        improved = margins.amin(1) < self.lowest[row].amin(1)
        self.lowest.scatter_reduce_(0, row[:, None].expand_as(margins), margins, "amin")
        best = improved & (margins.amin(1) == self.lowest[row].amin(1))
        self.best_point[row[best]] = points[best]
        self.removed[row] = (self.clean[row] - self.lowest[row]).nan_to_num(0, 0, 0).amax(1)

    def share_of_window(self, row: Tensor, rival: Tensor) -> Tensor:
        """Score over window, for pairs that have had a gradient."""
        promised = self.promised[row, rival]
        removed = self.removed[row].maximum(self.clean[row, rival] - promised)
        restarts = self.restarts[row, rival]
        score = self.lowest[row, rival].minimum(promised) / removed - self.windows.luck(restarts)
        return score / self.windows.tried(self.level[row], self.steps[row, rival] - 1, restarts)

    def promise(self, row: Tensor, rival: Tensor, margins: Tensor) -> None:
        """Note what first gradients predict; inf withdraws a prediction."""
        self.promised[row, rival] = margins
        drops = (self.clean[row, rival] - margins).nan_to_num(0, 0, 0)
        self._steepest.scatter_reduce_(0, row, drops, "amax")

    def untried_shares(self, rows: Tensor, count: int) -> Tensor:
        """Score over window for each image's `count` nearest untried rivals; inf for its other pairs.

        Two rivals are always tried, at a share of 0: first the nearest, and after it the farthest,
        whose gradient shows how fast a margin can move when the classes are not look-alikes.
        """
        untried = (self.steps[rows] == 0) & self.clean[rows].isfinite()
        candidates = self.lowest[rows].where(untried, torch.inf)
        lowest, rivals = candidates.topk(min(count, untried.shape[1]), largest=False)
        opened = (self.steps[rows] > 0).sum(1, keepdim=True)
        rank = opened + torch.arange(rivals.shape[1], device=rows.device)
        share = lowest / self._plausible_drop(rows)[:, None] / self.windows.untried(rank)
        share = share.where(opened > 0, torch.where(rank == 0, 0, torch.inf))
        shares = torch.full_like(candidates, torch.inf).scatter_(1, rivals, share)
        farthest = candidates.where(untried, -torch.inf).argmax(1, keepdim=True)
        shares.scatter_(1, farthest, shares.gather(1, farthest).where(opened != 1, 0))
        return shares.where(untried, torch.inf)

    def _plausible_drop(self, rows: Tensor) -> Tensor:
        """Margin removed, raised where the rivals tried so far look unusually slow."""
        radius = self._search.radii[self.level].float()
        usual_slope = (self.removed / radius).where(self.removed > 0, torch.nan).nanmedian()
        return self.removed[rows].fmax(usual_slope * radius[rows]).fmax(self._steepest[rows] / 2)
