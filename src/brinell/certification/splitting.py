"""Close the gap that CROWN leaves: optimise the lower slopes, and then split the inputs by the sign of a ReLU.

This is alpha-CROWN (Xu et al. 2021) and beta-CROWN (Wang et al. 2021), with the ranges of the neurons held fixed.
Every step gives a valid bound. A part of the ball is proved once its loss is below its allowance.
"""

import math
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from brinell.certification.backward import Backward
from brinell.certification.relaxations import Choices
from brinell.certification.rows import Rows, flat

_STEPS, _STEP_SIZE, _MOMENTUM, _SQUARE_MOMENTUM = 5, 0.35, 0.6, 0.9
_FIRST_PRICE = 0.4
_MOST_CHOICES = 2**24
# The pace of the first splits says little.
_LEAST_DEPTH = 3
# How the number of open parts grows with each further level, while some of them close.
_GROWTH = 1.4


@dataclass(frozen=True)
class _Parts:
    """Open parts of the ball, each with a margin to prove. The choices have a column per undecided neuron."""

    rows: Tensor
    allowance: Tensor
    slopes: Tensor
    sides: Tensor
    prices: Tensor
    """In units of `scales`."""
    scales: Tensor
    """The size of a neuron's coefficient when it was split."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Tensor | slice) -> "_Parts":
        return _Parts(*(getattr(self, field.name)[chosen] for field in fields(self)))


class Splitter:
    def __init__(self, backward: Backward, most_parts: int, most_work: float) -> None:
        self._backward, self._work_left = backward, most_work
        self._relus = backward.relus
        self._widths = [len(lines.undecided) for lines in self._relus.values()]
        self._parts_left = min(most_parts, _MOST_CHOICES // max(sum(self._widths), 1))

    def unsplit_losses(self, rows: Tensor, allowance: Tensor) -> Tensor:
        """What each linear function of the logits can lose, with optimised slopes alone."""
        return self._optimise_all(self._whole_ball(rows, allowance))[0]

    def proves(self, rows: Tensor, allowance: Tensor) -> bool:
        """Whether each linear function of the logits loses less than its allowance."""
        if not sum(self._widths) or not (allowance > 0).all():
            return False
        parts, worst = self._whole_ball(rows, allowance), []
        while True:
            self._parts_left -= len(parts)
            losses, coefficients = self._optimise_all(parts)
            still_open = ~(losses < parts.allowance)
            if not still_open.any():
                return True
            worst.append(float((losses / parts.allowance).max()))
            if not self._within_reach(worst, int(still_open.sum())):
                return False
            parts = self._split(parts[still_open], coefficients[still_open])

    def _whole_ball(self, rows: Tensor, allowance: Tensor) -> _Parts:
        slopes = torch.cat([flat(lines.lower_slope)[0, lines.undecided] for lines in self._relus.values()])
        slopes = slopes.repeat(len(rows), 1)
        return _Parts(rows, allowance, slopes, *slopes.new_zeros(3, *slopes.shape))

    def _optimise_all(self, parts: _Parts) -> tuple[Tensor, Tensor]:
        chunk, started = self._backward.whole_rows, self._backward.work
        results = [self._optimise(parts[start : start + chunk]) for start in range(0, len(parts), chunk)]
        self._work_left -= self._backward.work - started
        losses, coefficients = (torch.cat(column) for column in zip(*results, strict=True))
        return losses, coefficients

    def _within_reach(self, worst: list[float], count: int) -> bool:
        """Whether the parts that are left would do, at the pace of the last levels."""
        if 2 * count > self._parts_left or self._work_left < 0:
            return False
        if len(worst) <= _LEAST_DEPTH:
            return True
        pace = (worst[-1 - _LEAST_DEPTH] - worst[-1]) / _LEAST_DEPTH
        return pace > 0 and (worst[-1] - 1) / pace < math.log(self._parts_left / count, _GROWTH)

    def _optimise(self, parts: _Parts) -> tuple[Tensor, Tensor]:
        """Adam on the choices, in place. Returns the least losses, and the undecided neurons' coefficients."""
        backward, top = self._backward, len(self._backward.nodes) - 1
        point = torch.stack([parts.slopes, parts.prices]).requires_grad_()
        mean, square = torch.zeros_like(point), torch.zeros_like(point)
        least, seen = torch.full_like(parts.allowance, torch.inf), dict[int, Rows]()
        for step in range(1, _STEPS + 1):
            with torch.enable_grad():
                columns = (values.split(self._widths, 1) for values in (point[0], parts.sides, point[1] * parts.scales))
                choices = dict(zip(self._relus, map(Choices, *columns), strict=True))
                losses = backward.loss(top, Rows(parts.rows, backward.nodes[top].shape), choices, seen)
                least = least.fmin(losses.detach())
                if step == _STEPS or (least < parts.allowance).all():
                    break
                gradient = torch.autograd.grad(losses.sum(), point)[0].nan_to_num(0, 0, 0)
            mean.lerp_(gradient, 1 - _MOMENTUM)
            square.lerp_(gradient.square(), 1 - _SQUARE_MOMENTUM)
            size = (
                _STEP_SIZE * (1 - (step - 1) / _STEPS) * math.sqrt(1 - _SQUARE_MOMENTUM**step) / (1 - _MOMENTUM**step)
            )
            point.addcdiv_(mean, square.sqrt() + 1e-20, value=-size).clamp_min_(0)[0].clamp_max_(1)
        parts.slopes.copy_(point[0])
        parts.prices.copy_(point[1])
        return least, torch.cat(
            [flat(seen[index].values)[:, lines.undecided] for index, lines in self._relus.items()], 1
        )

    def _split(self, parts: _Parts, coefficients: Tensor) -> _Parts:
        """Each part in two, at the neuron whose upper line costs most. Where none costs, a lower line is taken."""
        heights = torch.cat([lines.height for lines in self._relus.values()]).float()
        costs = (coefficients.abs() * 1e-3 - coefficients.clamp_max(0)) * heights
        chosen = costs.masked_fill(parts.sides != 0, -1).argmax(1, keepdim=True)
        twice = parts[torch.arange(len(parts), device=chosen.device).repeat(2)]
        twice.sides.scatter_(1, chosen.repeat(2, 1), 1)[len(parts) :].scatter_(1, chosen, -1)
        twice.prices.scatter_(1, chosen.repeat(2, 1), _FIRST_PRICE)
        twice.scales.scatter_(1, chosen.repeat(2, 1), coefficients.gather(1, chosen).abs().repeat(2, 1))
        return twice
