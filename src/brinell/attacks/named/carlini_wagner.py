"""C&W (Carlini and Wagner 2017): Adam on the squared distance plus c times the margin, with a search for c."""

import torch
from torch import Tensor

from brinell.attacks.named.attempt import Attempt
from brinell.attacks.named.losses import margin
from brinell.attacks.named.method import Count, GivesUp, MinimumNorm, Positive, Stepwise, counted
from brinell.attacks.named.patience import FAR, may_give_up
from brinell.attacks.named.pgd import Pgd
from brinell.core.model import Model
from brinell.core.norms import L2, Norm, per_image, pick
from brinell.core.search import Search
from brinell.errors import InputError

_L2_STEPS = 1000
_MEAN_DECAY, _SQUARE_DECAY, _ADAM_FLOOR = 0.9, 0.999, 1e-8
_OFF_THE_EDGE = 1 - 1e-6
_STALL_CHECKS, _LEAST_FALL = 10, 0.9999
# Adam overshoots at first, and needs about this many steps to swing back.
_LEAST_CHECK_GAP = 20
_GROWTH = 10


class _Minimisation(Attempt):
    """One run of Adam at fixed weights, in the variable whose tanh is the image."""

    def run(self, weight: Tensor, steps: int, rate: float) -> Tensor:
        """Return, for every image of the search, the distance of the closest failure met, within eps or not."""
        self.weight, self.variable = weight, ((2 * self.images - 1) * _OFF_THE_EDGE).atanh()
        self.mean, self.square = torch.zeros_like(self.images), torch.zeros_like(self.images)
        self.checked_cost = torch.full_like(weight, torch.inf)
        closest = torch.full_like(self.search.distance, torch.inf)
        for step in range(steps):
            if not len(self):
                break
            self.points = self.variable.tanh().add_(1).div_(2)
            self.measure()
            closest[self.rows] = closest[self.rows].minimum(self.size().where(self.fails(), torch.inf))
            self.submit_closer()
            if len(self) and (step + 1) % max(steps // _STALL_CHECKS, _LEAST_CHECK_GAP) == 0:
                self._drop_stalled()
            self._adam(step + 1, rate)
        return closest

    def _drop_stalled(self) -> None:
        before, self.checked_cost = self.checked_cost, self.size().square() + self.weight * self.shortfall().relu()
        self.keep(self.checked_cost <= _LEAST_FALL * before)

    def _adam(self, step: int, rate: float) -> None:
        pull = per_image(self.weight * (self.shortfall() > 0), self.points)
        slope = (2 * (self.points - self.images) - pull * self.gradient) * (2 * self.points * (1 - self.points))
        self.mean.lerp_(slope, 1 - _MEAN_DECAY)
        self.square.lerp_(slope.square_(), 1 - _SQUARE_DECAY)
        spread = (self.square / (1 - _SQUARE_DECAY**step)).sqrt_().add_(_ADAM_FLOOR)
        self.variable.addcdiv_(self.mean, spread, value=-rate / (1 - _MEAN_DECAY**step))


class _WeightSearch(Attempt):
    """Multiply each image's weight by 10 until a run succeeds, then bisect."""

    def run(self, method: "CarliniWagner") -> None:
        self.measure()
        # In units of the clean gradient, so that the scale of the logits does not matter.
        slope = self.norm.size(self.gradient.double())
        self.weight = method.c / slope.where(slope > 0, 1)
        self.low, self.high = torch.zeros_like(self.weight), torch.full_like(self.weight, torch.inf)
        self.least_weight, self.closest = self._least_weight(slope), self.high
        impatient = may_give_up(self.search, method.patient)
        for done in range(1, method.searches + 1):
            tried = self.weight >= (self.least_weight if impatient and done < method.searches else 0)
            minimisation = _Minimisation(self.search, self.rows[tried], self.eps[tried], margin)
            found = minimisation.run(self.weight[tried], method.l2_steps, method.rate)[self.rows]
            succeeded, self.closest = found.isfinite(), self.closest.minimum(found)
            self.low, self.high = pick(succeeded, self.low, self.weight), pick(succeeded, self.weight, self.high)
            self.weight = pick(self.high.isfinite(), (self.low + self.high) / 2, self.weight * _GROWTH)
            self.drop_broken()
            if impatient:
                self.keep(self.closest.isinf() | (self.closest <= FAR * self.search.radii[-1]))
            if not len(self):
                return

    def _least_weight(self, slope: Tensor) -> Tensor:
        """A run settles about weight * slope / 2 away. Below this, that is far short of both the boundary and eps."""
        distance = (self.shortfall() / slope).clamp_max(self.search.radii[-1])
        return (2 * distance / (FAR * slope)).nan_to_num(0, 0, 0)


class CarliniWagner(Stepwise, GivesUp, MinimumNorm):
    """In L-inf and L1 this is what papers quote as C&W there: PGD on its loss."""

    family = "cw"
    steps: Count | None = None
    searches: Count = 9
    rate: Positive = 0.01
    c: Positive = 0.001
    """The first weight of the margin, over the length of its gradient at the clean image."""

    @property
    def l2_steps(self) -> int:
        return self.steps or _L2_STEPS

    def _in_words(self, norm: Norm) -> str:
        if not isinstance(norm, L2):
            return f"C&W's loss under {self._as_pgd()._in_words(norm)}"
        return (
            f"C&W on the squared distance plus c times the margin loss: up to {counted(self.l2_steps, 'step')} "
            f"of Adam at rate {self.rate:g} from the clean image, for {counted(self.searches, 'value')} of c "
            f"from {self.c:g}"
        )

    def check(self, norm: Norm, model: Model) -> None:
        super().check(norm, model)
        unused = [key for key in self.model_dump(exclude_defaults=True) if key not in ("steps", "patient")]
        if unused and not isinstance(norm, L2):
            raise InputError(f"cw uses {unused[0]} only in L2, and is PGD on its loss otherwise: leave it out.")

    def _as_pgd(self) -> Pgd:
        return Pgd(loss="margin", steps=self.steps or Pgd().steps, patient=self.patient)

    def _radii(self, search: Search) -> Tensor:
        return super()._radii(search) if isinstance(search.norm, L2) else self._as_pgd()._radii(search)

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        if isinstance(search.norm, L2):
            _WeightSearch(search, rows, eps, margin).run(self)
        else:
            self._as_pgd().attack(search, rows, eps)
