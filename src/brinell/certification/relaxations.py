"""Straight lines around each nonlinear layer of one image (CROWN; Zhang et al. 2018).

All is measured from the clean values. So a line has a slope and a gap, which is never negative: how far it
passes the clean point. A bound is then the clean value minus a sum of losses in which nothing cancels, and
float32 is enough for it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from brinell.certification.enclosure import Enclosure, gamma
from brinell.certification.layers import Maximum, Shape
from brinell.certification.rows import Rows, fast_layout, flat, unflat

_ROUNDINGS_OF_A_TERM = 16
_L2_ROUNDS = 2


def _single(values: Tensor) -> Tensor:
    return fast_layout(values.float())


def _padded(loss: Tensor, shape: Shape) -> Tensor:
    """Allow for the rounding of a sum over a node."""
    return loss.double() * (1 + gamma(math.prod(shape) + _ROUNDINGS_OF_A_TERM))


def _chord(lower: Tensor, upper: Tensor, floor: Tensor | float) -> tuple[Tensor, Tensor]:
    """The float32 slope of a line above max(x, floor) on an interval, and that line's height at 0."""
    slope = ((upper - floor) / (upper - lower)).nan_to_num(1).clamp(0, 1).float().double()
    return slope, (lower.clamp_min(floor) - slope * lower).maximum(upper.clamp_min(floor) - slope * upper)


class Choices(NamedTuple):
    """What each row chooses for each undecided neuron of a ReLU layer."""

    slopes: Tensor
    """Of the lower line, from 0 to 1."""
    sides: Tensor
    """1 or -1 where the row is only about inputs that turn the neuron on or off; else 0."""
    prices: Tensor
    """Lagrange's multipliers for those conditions, from 0 up."""


@dataclass
class Gaps:
    lower_gap: Tensor
    upper_gap: Tensor

    def gap_loss(self, rows: Rows) -> Tensor:
        return self._split(rows)[2]

    def _split(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The coefficients that take the lower line, those that take the upper, and what each row loses."""
        rising, falling = rows.values.clamp_min(0), rows.values.clamp_max(0)
        loss = rows.dot(rising, self.lower_gap) - rows.dot(falling, self.upper_gap)
        return rising, falling, _padded(loss, rows.shape)


class ReluLines(Gaps):
    def __init__(self, enclosure: Enclosure, index: int) -> None:
        box, (source,) = enclosure.inputs[index], enclosure.nodes[index].sources
        clean, slack = enclosure.clean[source], enclosure.slack[source] * ~(box.upper <= 0)
        slope, height = _chord(box.lower, box.upper, 0)
        lower_slope = (box.upper > -box.lower).double()
        super().__init__(
            _single(clean.relu() - lower_slope * clean + slack),
            _single((slope * clean + height - clean.relu()).clamp_min(0) + slack),
        )
        self.upper_slope, self.lower_slope, self.slack = _single(slope), _single(lower_slope), _single(slack)
        self.undecided = flat(~(box.lower >= 0) & ~(box.upper <= 0))[0].nonzero()[:, 0]
        """The places of the neurons that can be on or off."""
        self.height, self.clean = (flat(values)[0, self.undecided] for values in (height, clean))

    def before(self, rows: Rows) -> tuple[Rows, Tensor]:
        """Rows of the layer's input that bound these from below, and what each loses."""
        rising, falling, loss = self._split(rows)
        values = (rising * rows.beneath(self.lower_slope)).addcmul_(falling, rows.beneath(self.upper_slope))
        return rows.holding(values), loss

    def before_along_chords(self, rows: Rows) -> tuple[Rows, Tensor]:
        """Rows of the layer's input for the chords' slopes alone, and how far rounding may move each."""
        values = rows.values * rows.beneath(self.upper_slope)
        return rows.holding(values), _padded(rows.dot(values.abs(), self.slack), rows.shape)

    def before_with(self, rows: Rows, choices: Choices) -> tuple[Rows, Tensor]:
        """The same with lines of each row's own (Xu et al. 2021; Wang et al. 2021). Terms cancel, so it is float64."""
        values, free = flat(rows.values), choices.sides == 0
        given = values.index_select(1, self.undecided)
        falling = given.clamp_max(0) * free
        relaxed = given.clamp_min(0) * choices.slopes + falling * flat(self.upper_slope)[0, self.undecided]
        new = relaxed.where(free, given * (choices.sides > 0) - choices.prices * choices.sides)
        loss = given.double() @ self.clean.relu() - new.double() @ self.clean - falling.double() @ self.height
        values = (values * flat(self.lower_slope)).index_copy_(1, self.undecided, new)
        rounding = _padded(values.detach().abs() @ flat(self.slack)[0], rows.shape)
        return rows.holding(unflat(values, rows.shape)), loss + rounding


class MaximumLines(Gaps):
    """Below a window's maximum lies its likeliest input. Above lies the chord of its highest against the next."""

    def __init__(self, enclosure: Enclosure, index: int, layer: Maximum) -> None:
        box, (source,) = enclosure.inputs[index], enclosure.nodes[index].sources
        lower, upper = (_in_windows(values, layer) for values in (box.lower, box.upper))
        likeliest, highest = (lower + upper).argmax(1, keepdim=True), upper.argmax(1, keepdim=True)
        below, above = (layer.windows.gather(1, choice)[:, 0] for choice in (likeliest, highest))
        least = box.lower.flatten()[above]
        next_highest = upper.scatter(1, highest, -torch.inf).amax(1).maximum(least)
        slope, height = _chord(least, box.upper.flatten()[above], next_highest)
        # Where windows overlap, a coefficient of the input is a sum, which rounds.
        slack = enclosure.slack[source] + (box.upper - box.lower) * gamma(layer.most_shared + _ROUNDINGS_OF_A_TERM)
        clean, slack, result = enclosure.clean[source].flatten(), slack.flatten(), enclosure.clean[index]
        gaps = (
            result.flatten() - clean[below] + slack[below],
            (slope * clean[above] + height - result.flatten()).clamp_min(0) + slack[above],
        )
        super().__init__(*(_single(gap.view(result.shape)) for gap in gaps))
        self._slopes = _single(torch.ones_like(result)), _single(slope.view(result.shape))
        self._places, self._sliding, self._shape = (below, above), layer.sliding, enclosure.nodes[source].shape

    def before(self, rows: Rows) -> tuple[Rows, Tensor]:
        *parts, loss = self._split(rows)
        below, above = (
            rows.holding(part * rows.beneath(slope)).sent_to(places, self._shape, self._sliding)
            for part, slope, places in zip(parts, self._slopes, self._places, strict=True)
        )
        return below + above, loss


def _in_windows(values: Tensor, layer: Maximum) -> Tensor:
    """By output and place in its window; -inf where a window is cut short."""
    return values.flatten()[layer.windows].masked_fill(layer.windows < 0, -torch.inf)


class InputRange(Gaps):
    """What a linear function of the pixels can lose within the ball and [0, 1]."""

    def __init__(self, enclosure: Enclosure) -> None:
        box, image = enclosure.boxes[0], enclosure.clean[0]
        super().__init__(_single(image - box.lower), _single(box.upper - image))
        self._eps = float(enclosure.eps) if enclosure.norm == "l2" else None

    def loss(self, rows: Rows) -> Tensor:
        loss = self.gap_loss(rows)
        if self._eps is None:
            return loss
        room = torch.where(rows.values > 0, rows.beneath(self.lower_gap), rows.beneath(self.upper_gap))
        return loss.fmin(_padded(_loss_in_ball(rows.values.abs().flatten(1), room.flatten(1), self._eps), rows.shape))


def _loss_in_ball(gains: Tensor, room: Tensor, eps: float) -> Tensor:
    """Lagrange's bound on the most that moves of total length eps, each within its room, can gain.

    It holds for any price on the squared length. The best price is found as in the projection on such a set.
    """
    with torch.no_grad():
        free = room > 0
        spare = torch.full_like(gains[:, :1], eps**2)
        for _ in range(_L2_ROUNDS):
            price = ((gains * free).square().sum(1, keepdim=True) / spare).sqrt().clamp_min(1e-18)
            free = gains < price * room
            spare = (eps**2 - (room * ~free * (gains > 0)).square().sum(1, keepdim=True)).clamp_min(1e-6 * eps**2)
        moves = (gains / price).minimum(room)
    return (moves * (gains - price / 2 * moves)).sum(1) + price[:, 0] / 2 * eps**2
