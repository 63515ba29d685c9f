"""FGSM (Goodfellow et al. 2015), BIM (Kurakin et al. 2017) and PGD (Madry et al. 2018): presets of one loop."""

import functools
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from brinell.attacks.named.attempt import Attempt
from brinell.attacks.named.geometry import ascend, noise
from brinell.attacks.named.losses import IN_WORDS, LOSSES, LossName
from brinell.attacks.named.method import Count, GivesUp, Method, Positive, Stepwise, counted, survivors
from brinell.core.norms import Norm, per_image
from brinell.core.search import Search
from brinell.eps import ROUNDING
from brinell.errors import InputError

_LONGEST_CYCLE = 64


class Walk(Attempt):
    """Steps of a fixed length up the gradient."""

    def start_at_random(self) -> None:
        change = noise(self.norm, self.images, self.search.generator)
        self.points = self.project(self.images + change * per_image(self.eps, change))

    def advance(self, step: float) -> None:
        """After a measurement. `step` is a share of eps."""
        self.points = self.project(ascend(self.norm, self.points, self.gradient, self.eps * step))

    def run(self, steps: int, step: float, patient: bool) -> None:
        self.allow(steps, patient)
        self._visited = self.eps.new_empty(len(self), 0)
        for done in range(1, steps + 1):
            self.measure()
            self.submit()
            self.give_up(done)
            if len(self) and self.search.model.draws == 1:
                self._drop_cycles()
            if not len(self):
                return
            self.advance(step)
        self.submit_unmeasured()

    def _drop_cycles(self) -> None:
        """With a fixed step, a walk that returns to a point can only repeat itself (Doldo et al. 2025)."""
        flat = self.points.flatten(1).to(torch.float64, copy=True)
        mark = flat.mul_(_sines(flat.shape[1], flat.device)).sum(1, keepdim=True)
        fresh = (self._visited != mark).all(1)
        self._visited = torch.cat([self._visited[:, 1 - _LONGEST_CYCLE :], mark], 1)
        self.keep(fresh)


@functools.lru_cache(maxsize=1)
def _sines(count: int, device: torch.device) -> Tensor:
    """No sum of whole multiples of these is 0, so that different points get different marks."""
    return torch.arange(1, count + 1, dtype=torch.float64, device=device).sin()


class Fgsm(Method):
    family = "fgsm"
    loss: LossName = "ce"

    @property
    def single_step(self) -> bool:
        return True

    def describe(self, norm: Norm) -> str:
        return f"FGSM on {IN_WORDS[self.loss]}: 1 step of eps from the clean image, with no restarts."

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        Walk(search, rows, eps, LOSSES[self.loss]).run(steps=1, step=1, patient=True)


class Bim(Stepwise, GivesUp):
    family = "bim"
    steps: Count = 20
    step: Positive = 0.25
    """As a share of eps."""
    loss: LossName = "ce"

    @model_validator(mode="after")
    def _reaches_the_edge(self) -> Self:
        """A step given in pixel units, as other tools take it, would make a feeble attack."""
        if "step" in self.model_fields_set and self.steps * self.step < 1 - ROUNDING:
            raise InputError(
                f"{counted(self.steps, 'step')} of {self.step:.3g} eps cannot reach the edge of the ball: "
                "give step as a share of eps, such as 1/4, or take more steps."
            )
        return self

    def _in_words(self, norm: Norm) -> str:
        return f"BIM on {self._walk_in_words()} from the clean image, with no restarts"

    def _walk_in_words(self) -> str:
        return f"{IN_WORDS[self.loss]}: {counted(self.steps, 'step')} of {self.step:g} eps"

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        Walk(search, rows, eps, LOSSES[self.loss]).run(self.steps, self.step, self.patient)


class Pgd(Bim):
    family = "pgd"
    restarts: Count = 5

    def _in_words(self, norm: Norm) -> str:
        return f"PGD on {self._walk_in_words()}, from {counted(self.restarts, 'random start')}"

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        for left in survivors(search, rows, eps, self.restarts):
            walk = Walk(search, *left, LOSSES[self.loss])
            walk.start_at_random()
            walk.run(self.steps, self.step, self.patient)
