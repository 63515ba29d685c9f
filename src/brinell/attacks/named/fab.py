"""Targeted FAB (Croce and Hein 2020): step onto the linearised boundary, with a pull towards the clean image."""

import torch
from torch import Tensor

from brinell.attacks.named.attempt import Attempt
from brinell.attacks.named.geometry import shortest_move
from brinell.attacks.named.losses import margin
from brinell.attacks.named.method import Count, GivesUp, MinimumNorm, Stepwise, counted, each_target
from brinell.core.norms import Norm, per_image, pick
from brinell.core.search import Search

_OVERSHOOT, _MOST_PULL, _BACK_OFF = 1.05, 0.1, 0.9
_TINY = 1e-30


class _Approach(Attempt):
    def run(self, steps: int, patient: bool) -> None:
        self.allow(steps, patient)
        for done in range(1, steps + 1):
            self.measure()
            self._step_onto_boundary()
            self.logits = self.search.model.screen(self.points)
            self.submit_closer()
            self.give_up(done)
            if not len(self):
                return
            self.points = pick(self.fails(), self.images.lerp(self.points, _BACK_OFF), self.points)

    def _way_left(self, logits: Tensor) -> Tensor:
        """From a failure to the largest ball. Without a failure nothing is known."""
        return (self.size() - self.search.radii[-1]).where(self.search.fails(self.rows, logits), torch.inf)

    def _reach(self) -> Tensor:
        return self.search.radii[-1]

    def _step_onto_boundary(self) -> None:
        gain = self.shortfall()
        gain_from_clean = gain + (self.gradient * (self.points - self.images)).flatten(1).sum(1)
        from_here = shortest_move(self.norm, self.points, self.gradient, gain)
        from_clean = shortest_move(self.norm, self.images, self.gradient, gain_from_clean)
        near, far = self.norm.size(from_here), self.norm.size(from_clean)
        pull = (near / (near + far).clamp_min(_TINY)).clamp_max(_MOST_PULL)
        here, clean = self.points.add(from_here, alpha=_OVERSHOOT), self.images.add(from_clean, alpha=_OVERSHOOT)
        self.points = here.lerp_(clean, per_image(pull, here)).clamp_(0, 1).nan_to_num_()


class Fab(Stepwise, GivesUp, MinimumNorm):
    family = "fab"
    steps: Count = 100
    targets: Count = 9

    def _in_words(self, norm: Norm) -> str:
        return (
            f"Targeted FAB on the margin loss: {counted(self.steps, 'step')} onto the linearised boundary from the "
            f"clean image, for up to {counted(self.targets, 'target')}, with no restarts"
        )

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        for left, radii, target in each_target(search, rows, eps, self.targets):
            _Approach(search, left, radii, margin, target).run(self.steps, self.patient)
