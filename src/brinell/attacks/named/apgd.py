"""APGD (Croce and Hein 2020), and its form for L1 (2021): PGD that sets its own step size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from brinell.attacks.named.attempt import Attempt
from brinell.attacks.named.geometry import ascend, noise
from brinell.attacks.named.losses import IN_WORDS, LOSSES, Loss, logit_ratio
from brinell.attacks.named.method import Count, GivesUp, Stepwise, counted, each_target, survivors
from brinell.core.norms import L1, Norm, per_image, pick, room
from brinell.core.search import Search

_NEW_STEP_WEIGHT = 0.75
_LEAST_RISES = 0.75
_FIRST_GAP, _GAP_SHRINKS_BY, _LEAST_GAP = 0.22, 0.03, 0.06

_L1_GAP = 0.04
_L1_WIDER_BALLS, _L1_SHARE_PER_BALL = (3, 2), 0.3
_L1_SPARSER, _L1_SUPPORT_FELL = 1.5, 0.95
_L1_STEP_SHRINKS_BY, _L1_LEAST_STEP = 1.5, 0.1


class _Climb(Attempt, ABC):
    """Steps, with checkpoints that change the step size and may return to the best point."""

    def run(self, start: Tensor, steps: int, *, judged: bool = True) -> None:
        self.points = self.project(start)
        self.measure()
        self.best, self.best_gradient, self.best_loss = self.points, self.gradient, self.loss
        self.rises = torch.zeros_like(self.rows)
        self._begin()
        gaps = self._gaps(steps)
        gap, since_checkpoint = next(gaps), 0
        for step in range(steps):
            if judged:
                self.submit()
                self.give_up(step + 1)
            if not len(self):
                return
            if since_checkpoint == gap:
                self._return_to_best(self._checkpoint(gap))
                gap, since_checkpoint = next(gaps), 0
            self._move(first=step == 0)
            if judged and step == steps - 1:
                self.submit_unmeasured()
            else:
                self._measure_progress()
            since_checkpoint += 1

    def _measure_progress(self) -> None:
        before = self.loss
        self.measure()
        self.rises = self.rises + (self.loss > before)
        better = self.loss > self.best_loss
        self.best, self.best_loss = pick(better, self.points, self.best), pick(better, self.loss, self.best_loss)
        self.best_gradient = pick(better, self.gradient, self.best_gradient)

    def _return_to_best(self, chosen: Tensor) -> None:
        self.points = pick(chosen, self.best, self.points)
        self.gradient = pick(chosen, self.best_gradient, self.gradient)
        self.rises = torch.zeros_like(self.rows)

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _gaps(self, steps: int) -> Iterator[int]:
        """The numbers of steps between checkpoints."""

    @abstractmethod
    def _move(self, *, first: bool) -> None: ...

    @abstractmethod
    def _checkpoint(self, gap: int) -> Tensor:
        """Adapt, and say which images return to their best point."""


class _WithMomentum(_Climb):
    """L-inf and L2: the step starts at 2 eps, and halves when the loss oscillates or stalls."""

    def _begin(self) -> None:
        self.length, self.previous = 2 * self.eps, self.points
        self.halved, self.checked_loss = torch.ones_like(self.rows, dtype=torch.bool), self.loss

    def _gaps(self, steps: int) -> Iterator[int]:
        gap, shrinks_by, least = (max(int(share * steps), 1) for share in (_FIRST_GAP, _GAP_SHRINKS_BY, _LEAST_GAP))
        while True:
            yield gap
            gap = max(gap - shrinks_by, least)

    def _move(self, *, first: bool) -> None:
        ahead = self.project(ascend(self.norm, self.points, self.gradient, self.length))
        if not first:
            coasting = 2 * self.points - self.previous
            ahead = self.project(coasting.lerp_(ahead, _NEW_STEP_WEIGHT))
        self.previous, self.points = self.points, ahead

    def _checkpoint(self, gap: int) -> Tensor:
        stalled = ~self.halved & (self.best_loss <= self.checked_loss)
        self.halved, self.checked_loss = (self.rises <= _LEAST_RISES * gap) | stalled, self.best_loss
        self.length = pick(self.halved, self.length / 2, self.length)
        return self.halved


class _Sparse(_Climb):
    """L1: a step moves only the steepest pixels, a few less than the best point has changed."""

    def _begin(self) -> None:
        self.length, self.support = self.eps, self._best_support()

    def _gaps(self, steps: int) -> Iterator[int]:
        while True:
            yield max(int(_L1_GAP * steps), 1)

    def _move(self, *, first: bool) -> None:
        # A pixel that is pressed against 0 or 1 would waste its share of the step.
        slope = self.gradient.abs().mul_(room(self.points, self.gradient).sign_()).flatten(1)
        count = (self.support / _L1_SPARSER).ceil().long().clamp_min(1)
        least = slope.topk(int(count.max())).values.gather(1, count[:, None] - 1)
        signs = self.gradient.sign() * ((slope >= least) & (slope > 0)).view(self.points.shape)
        self.points = self.project(self.points + self.norm.unit(signs) * per_image(self.length, signs))

    def _checkpoint(self, gap: int) -> Tensor:
        before, self.support = self.support, self._best_support()
        sparser = self.support < _L1_SUPPORT_FELL * before
        self.length = pick(sparser, self.eps, (self.length / _L1_STEP_SHRINKS_BY).maximum(self.eps * _L1_LEAST_STEP))
        return sparser

    def _best_support(self) -> Tensor:
        return (self.best != self.images).flatten(1).sum(1)


class _Apgd(Stepwise, GivesUp):
    steps: Count = 100
    restarts: Count = 1

    def _climb_in_words(self, norm: Norm) -> str:
        size = "sparse, from eps down, in balls of 3, 2 and 1 eps" if isinstance(norm, L1) else "from 2 eps down"
        return f"{counted(self.steps, 'step')} ({size}), from {counted(self.restarts, 'random start')}"

    def _climb(self, search: Search, rows: Tensor, eps: Tensor, loss: Loss, target: Tensor | None = None) -> None:
        images, steps, sparse = search.images[rows], self.steps, isinstance(search.norm, L1)
        # In L1, noise of about 1 per pixel, which the projection thins out to a few pixels.
        start = images + noise(search.norm, images, search.generator) * (
            images[0].numel() if sparse else per_image(eps, images)
        )
        steps_per_ball = math.floor(_L1_SHARE_PER_BALL * steps)
        for width in _L1_WIDER_BALLS if sparse and steps_per_ball else ():
            wider = _Sparse(search, rows, eps * width, loss, target)
            wider.run(start, steps_per_ball, judged=False)
            start, steps = wider.best, steps - steps_per_ball
        climb = (_Sparse if sparse else _WithMomentum)(search, rows, eps, loss, target)
        climb.allow(steps, self.patient)
        climb.run(start, steps)


class ApgdCe(_Apgd):
    family = "apgd-ce"
    loss: ClassVar[str] = "ce"

    def _in_words(self, norm: Norm) -> str:
        return f"APGD on {IN_WORDS[self.loss]}: {self._climb_in_words(norm)}"

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        for left in survivors(search, rows, eps, self.restarts):
            self._climb(search, *left, LOSSES[self.loss])


class ApgdDlr(ApgdCe):
    family, loss = "apgd-dlr", "dlr"


class ApgdTargeted(_Apgd):
    family = "apgd-t"
    targets: Count = 9

    def _in_words(self, norm: Norm) -> str:
        return (
            f"APGD on the targeted DLR loss: {self._climb_in_words(norm)}, for up to {counted(self.targets, 'target')}"
        )

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        for standing in survivors(search, rows, eps, self.restarts):
            for left, radii, target in each_target(search, *standing, self.targets):
                self._climb(search, left, radii, logit_ratio, target)
