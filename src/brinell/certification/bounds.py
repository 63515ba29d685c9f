"""For each image, the largest radius of a grid that bounds can prove."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from brinell.certification.graph import Graph, NoBoundsError
from brinell.certification.prover import Prover
from brinell.certification.subject import check_agreement
from brinell.core.goal import Goal
from brinell.core.margins import predictions
from brinell.core.model import Model
from brinell.eps import within
from brinell.progress import OnShare
from brinell.store.certified_records import BoundsNotes, Verdict

VERSION = 2
"""Raised by any change to what gets certified."""

_PILOTS = 4
_CHECKED = 3


@dataclass
class Proofs:
    radius: Tensor
    """0 where the image is only right when clean, and -1 where it is not even that."""
    verdicts: Tensor
    notes: BoundsNotes


def prove(
    graph: Graph,
    model: Model,
    images: Tensor,
    goal: Goal,
    *,
    grid: Sequence[float],
    norm: str,
    effort: str,
    broken_at: Tensor | None = None,
    on_progress: OnShare = lambda _share: None,
) -> Proofs:
    """`broken_at` holds the distances at which attacks succeeded: no proof is sought there."""
    if goal.confidence and goal.sigmoid_per_class:
        raise NoBoundsError("there is no rule for the confidence of a sigmoid per class")
    with torch.no_grad(), _plain_arithmetic():
        logits = check_agreement(graph, model, images)
        distances = torch.full((len(images),), torch.inf) if broken_at is None else broken_at
        search = _GridSearch(Prover(graph, images.device, norm, effort), images, goal, logits, distances.cpu())
        search.run([eps for eps in grid if eps], on_progress)
        search.try_broken()
    model.passes += round(search.prover.passes)
    return search.proofs


@contextmanager
def _plain_arithmetic() -> Iterator[None]:
    """The allowance for rounding is that of plain sums in float32. cuDNN may choose Winograd or FFT convolutions."""
    backends = torch.backends
    kinds = backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv  # type: ignore[attr-defined]
    settings = [(backends.cudnn, "enabled", False), *((kind, "fp32_precision", "ieee") for kind in kinds)]
    with ExitStack() as stack:
        for owner, name, value in settings:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


class _GridSearch:
    def __init__(self, prover: Prover, images: Tensor, goal: Goal, logits: Tensor, broken_at: Tensor) -> None:
        self.prover, self._images, self._goal, self._broken_at = prover, images, goal, broken_at
        right = ((predictions(logits) == goal.labels) & ~goal.reached(logits)).cpu() & (broken_at > 0)
        self.proofs = Proofs(
            right.double() - 1, torch.full_like(right, Verdict.NOT_TRIED, dtype=torch.long), BoundsNotes()
        )
        attacked = goal.wanted.any(1).cpu()
        self._exempt = right & ~attacked
        order = goal.margin(logits).argsort(descending=True, stable=True).cpu()
        self._rows = order[(right & attacked)[order]]
        """The widest margin first."""

    def run(self, grid: Sequence[float], on_progress: OnShare) -> None:
        """From the largest radius down, as a proof there serves for all smaller ones."""
        self.proofs.radius[self._exempt] = max(grid, default=0)
        radii = self._worth_trying(grid)
        for done, eps in enumerate(reversed(radii)):
            rows = self._standing(eps)
            rows = rows[self.proofs.radius[rows] < eps]
            for start in range(0, len(rows), self.prover.group):
                self._prove(rows[start : start + self.prover.group], eps)
                on_progress((done + start / len(rows)) / len(radii))

    def try_broken(self) -> None:
        """Skipping broken images would hide an unsound bound, so a few are tried at the distance of their failure."""
        if not (self.proofs.verdicts >= Verdict.INTERVALS).any():
            return
        broken = self._rows[self._broken_at[self._rows].isfinite()]
        broken = broken[self._broken_at[broken].argsort(stable=True)]
        sample = broken[:: max(-(-len(broken) // _CHECKED), 1)]
        for row in sample.split(1) if len(sample) else ():
            self._prove(row, float(self._broken_at[row]))
        self.proofs.notes.checked = len(sample)

    def _standing(self, eps: float) -> Tensor:
        return self._rows[~within(self._broken_at[self._rows], eps)]

    def _worth_trying(self, grid: Sequence[float]) -> Sequence[float]:
        """The radii below the first at which even the images with the widest margins are far out of reach."""
        for count, eps in enumerate(grid):
            outlooks = []
            for row in self._standing(eps)[:_PILOTS].tolist():
                image, goal = self._images[row : row + 1], self._goal[row : row + 1]
                outlooks.append(self.prover.outlook(image, goal, eps))
                if outlooks[-1] == Verdict.OPEN:
                    break
                if outlooks[-1] == Verdict.TOO_LARGE and self.prover.by_intervals(image, goal, eps):
                    break
            else:
                if outlooks:
                    self.proofs.notes.hopeless_from, self.proofs.notes.too_large = eps, Verdict.TOO_LARGE in outlooks
                    self.proofs.verdicts[self._standing(eps)] = max(outlooks)
                return grid[:count]
        return grid

    def _prove(self, rows: Tensor, eps: float) -> None:
        on_device = rows.to(self._images.device)
        quickly = self.prover.by_intervals(self._images[on_device], self._goal[on_device], eps)
        for row, proved in zip(rows.tolist(), quickly.tolist(), strict=True):
            one = slice(row, row + 1)
            verdict = (
                Verdict.INTERVALS if proved else self.prover.by_substitution(self._images[one], self._goal[one], eps)
            )
            if verdict >= Verdict.INTERVALS:
                self.proofs.radius[row], self.proofs.verdicts[row] = eps, verdict
            elif not within(self._broken_at[row], eps):
                self.proofs.verdicts[row] = verdict
