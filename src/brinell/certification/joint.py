"""Bound the costliest ReLUs together, by a semidefinite relaxation (as in Raghunathan et al. 2018).

CROWN lets every undecided ReLU do its worst at once, which no one input can make them do. With z a ReLU's input,
s its chord's slope and y its lift (see `zonotope.py`), none of these is negative:

    |z| / 2 - y - (s - 1/2) z,    y + s z,    y - (1 - s) z.

Adding them to the loss, at any prices from 0 up, leaves a linear function of the unknowns plus a weighted sum of
the |z|. Each |z| is at most (z^2 / t + t) / 2 for any t > 0, and Lagrange's multipliers for "no unknown's square
exceeds 1" bound the quadratic that results. The search for prices, t and multipliers needs no care, since
`_Relaxation.bound` is valid for any.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from brinell.certification.backward import Backward
from brinell.certification.rows import Rows
from brinell.certification.zonotope import Affine, Zonotope

_RANK, _STEPS, _SETTLING_STEPS, _STEP_SIZE = 8, 24, 6, 0.4
_MOST_WEIGHTS = 2**24
# The most that the next, larger number of neurons is expected to divide a loss by.
_GAIN = 1.5
_TINY = 1e-18
# Far more than float64 loses while the multipliers stay a thousandth above the least that would do.
_ROUNDING = 1 + 1e-5


class JointBound:
    def __init__(self, backward: Backward, counts: Sequence[int]) -> None:
        """`counts` are the rising numbers of neurons to try. Every nonlinear layer must be a ReLU."""
        self._backward, self._zonotope = backward, Zonotope(backward)
        most = min(len(self._zonotope.heights), _MOST_WEIGHTS // len(self._zonotope.radii))
        self._counts = sorted({min(count, most) for count in counts} - {0})

    def loss(self, row: Tensor, allowance: float) -> float:
        """How far a linear function of the logits can fall. It stops once that is below `allowance`, or will not be."""
        backward, zonotope, least = self._backward, self._zonotope, torch.inf
        change = zonotope.change(len(backward.nodes) - 1, Rows(row[None], backward.nodes[-1].shape))
        loss = Affine(-change.centre[0], -change.weights[0], change.rounding[0])
        costs = own_costs = loss.weights[: len(zonotope.heights)].abs()
        for done, count in enumerate(self._counts, 1):
            neurons = costs.topk(count).indices.sort().values
            inputs = zonotope.inputs(neurons)
            # A lift also costs through the later ReLUs that it moves.
            onward = (own_costs / zonotope.heights)[neurons].square() @ inputs.weights[:, : len(costs)].square()
            costs = (own_costs.square() + onward).sqrt()
            relaxation = _Relaxation(zonotope, neurons, inputs, loss)
            least = min(least, relaxation.bound(*relaxation.search(costs[neurons])))
            backward.work += inputs.weights.numel() * (2 * _RANK * (_STEPS + _SETTLING_STEPS) + count)
            if not allowance <= least < allowance * _GAIN ** (len(self._counts) - done):
                break
        return least


class _Relaxation:
    def __init__(self, zonotope: Zonotope, neurons: Tensor, inputs: Affine, loss: Affine) -> None:
        self._neurons, self._inputs, self._loss = neurons, inputs, loss
        self._heights, slopes = zonotope.heights[neurons], zonotope.slopes[neurons]
        self._on_lifts = slopes.new_tensor([[-1], [1], [1]])
        self._on_inputs = torch.stack([0.5 - slopes, slopes, slopes - 1])
        self._ball = slice(len(zonotope.heights) if zonotope.in_ball else len(zonotope.radii), None)
        """The unknowns that share one condition, and so one multiplier."""

    def search(self, costs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Prices, t and multipliers, from a game of prices against unknowns that are unit vectors.

        A vector's first component stands for the unknown's value (Burer and Monteiro 2003).
        """
        neurons, heights, gains = self._neurons, self._heights.float(), self._loss.weights.float()
        on_lifts, on_inputs = self._on_lifts.float(), self._on_inputs.float()
        centre, weights = self._inputs.centre.float(), self._inputs.weights.float()
        prices, pace = torch.zeros_like(on_inputs), _STEP_SIZE * 2 * costs.float() / heights.square()
        prices[0] = gains[neurons].relu() * 2 / heights
        inputs = torch.randn(_RANK, len(neurons), generator=torch.Generator().manual_seed(0)).to(weights)
        sizes = _lengths(inputs)
        for step in range(_STEPS + _SETTLING_STEPS):
            pulls = inputs * (prices[0] / 2 / sizes)
            pulls[0] += (prices * on_inputs).sum(0)
            unknowns = pulls @ weights
            unknowns[0] += gains.index_add(0, neurons, (prices * on_lifts).sum(0) * heights / 2)
            lengths = _lengths(unknowns)
            lengths[self._ball] = lengths[self._ball].norm()
            inputs = unknowns.div_(lengths) @ weights.T
            inputs[0] += centre
            sizes = _lengths(inputs)
            spare = on_lifts * heights * (1 + unknowns[0, neurons]) / 2 + on_inputs * inputs[0]
            spare[0] += sizes / 2
            prices = (prices - max(1 - step / _STEPS, 0) * pace * spare).clamp_min(0)
        # A length that cancelled to 0 here need not do so in float64.
        return prices.double(), sizes.double(), (lengths / 2 + 1e-6 * lengths.mean()).double()

    def bound(self, prices: Tensor, sizes: Tensor, multipliers: Tensor) -> float:
        """The most that the loss can be."""
        (centre, weights, rounding), loss = self._inputs, self._loss
        on_lifts, on_inputs = (prices * self._on_lifts).sum(0) * self._heights / 2, (prices * self._on_inputs).sum(0)
        on_squares = prices[0] / 4 / sizes
        constant = (
            loss.centre
            + loss.rounding
            + (on_lifts + on_inputs * centre + on_squares * (centre.square() + sizes.square())).sum()
            + (prices[0] / 2 + on_inputs.abs()) @ rounding
        )
        linear = loss.weights.index_add(0, self._neurons, on_lifts) + (on_inputs + 2 * on_squares * centre) @ weights
        squared = on_squares > 0
        roots = weights[squared].mul_(on_squares[squared, None].sqrt())
        total = multipliers[: self._ball.start].sum() + multipliers[self._ball][:1].sum()
        return float(constant) + _most_of_quadratic(linear, roots, multipliers, total)


def _lengths(vectors: Tensor) -> Tensor:
    return vectors.square().sum(0).sqrt().clamp_min(_TINY)


def _most_of_quadratic(linear: Tensor, roots: Tensor, multipliers: Tensor, total: Tensor) -> float:
    """Bound `linear @ x + |roots @ x|^2` where `multipliers @ x^2 <= total`.

    Add that condition at a price that makes the whole concave, and its maximum has a closed form.
    """
    linear, roots = linear / multipliers.sqrt(), roots / multipliers.sqrt()
    products = roots @ roots.T
    if not products.isfinite().all():
        return torch.inf
    curvatures, axes = torch.linalg.eigh(products)
    along = axes.T @ (roots @ linear)
    least = curvatures[-1].clamp_min(_TINY) if len(curvatures) else _TINY
    # The search aims at a price of 1.
    prices = torch.cat(
        [linear.new_ones(1).clamp_min(1.001 * least), least * (1 + torch.logspace(-3, 1, 32).to(linear))]
    )
    peaks = (linear @ linear + (along.square() / (prices[:, None] - curvatures)).sum(1)) / prices / 4
    return float((prices * total + peaks).min()) * _ROUNDING
