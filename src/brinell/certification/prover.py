"""Prove one radius for some images: from cheap bounds to tight ones, stopping at the first proof."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from brinell.certification.backward import Backward, work_of
from brinell.certification.enclosure import Enclosure
from brinell.certification.graph import Graph, activations
from brinell.certification.interval import head
from brinell.certification.joint import JointBound
from brinell.certification.layers import Linear
from brinell.certification.narrowing import forecast, narrow
from brinell.certification.rows import Rows
from brinell.certification.splitting import Splitter
from brinell.core.goal import Goal
from brinell.eps import ROUNDING
from brinell.store.certified_records import Verdict


class _Limits(NamedTuple):
    """For one image and radius. Work is in multiplications."""

    work: float
    hopeless: float
    """Nothing more is tried where CROWN loses this many times the margin."""
    neurons: tuple[int, ...]
    """How many ReLUs are bounded together, attempt by attempt."""
    parts: int
    splittable: float
    """The ball is not split where optimised slopes lose this many times the margin."""


_LIMITS = {
    "quick": _Limits(1e11, 1.5, (100,), 16, 1.2),
    "standard": _Limits(5e11, 3, (100, 300, 900), 1000, 2),
    "thorough": _Limits(1e13, 5, (100, 300, 900, 2700), 20_000, 3),
}
# An attack's distance is a float32 sum, and may measure a little short.
_RADIUS_ROUNDING = 1 + 1e-5
_FORECAST_FROM_NEURONS = 10_000
# How many times too high a forecast may be, and an estimate from the clean gradient.
_FORECAST_ERROR, _GRADIENT_ERROR = 2, 10
# Of the passes of an interval walk, in float64.
_INTERVAL_PASSES = 5
_INTERVAL_VALUES = 2**21
# The model's own softmax rounds too.
_CONFIDENCE_ROUNDING = 1e-4


class Prover:
    def __init__(self, graph: Graph, device: torch.device, norm: str, effort: str) -> None:
        self.nodes, self._exact = (
            graph.nodes(torch.empty(0, dtype=t, device=device)) for t in (torch.float32, torch.float64)
        )
        self._norm, self._limits = norm, _LIMITS[effort]
        sizes = [math.prod(node.shape) for node in self.nodes]
        # Each image's margins take a copy of the last layer's weights.
        last = head(self.nodes)[1]
        self.group = max(_INTERVAL_VALUES // max(sum(sizes), 0 if last is None else last.numel()), 1)
        """How many images to bound by intervals at a time."""
        self._neurons = sum(
            size for size, node in zip(sizes, self.nodes, strict=True) if not isinstance(node.layer, Linear)
        )
        self._work_of_a_pass = sum(map(work_of, self.nodes, sizes))
        self._chunks: dict[int, int] = {}
        self.passes = 0.0
        """The work so far, in forward passes."""

    def by_intervals(self, images: Tensor, goal: Goal, eps: float) -> Tensor:
        enclosure = self._enclosure(images, eps)
        for _ in enclosure.walk():
            pass
        return _holds(goal, enclosure.margins(goal.labels))

    def outlook(self, image: Tensor, goal: Goal, eps: float) -> Verdict:
        """OPEN if backward bounds are worth their cost, by a forecast that takes a few rows a layer."""
        work = []
        backward, margins = self._walk(image, goal, eps, lambda backward, index: work.append(forecast(backward, index)))
        hopeful = margins is not None and self._comes_near(backward, goal, margins)
        self._count(backward)
        if not hopeful:
            return Verdict.TOO_LOOSE
        return Verdict.TOO_LARGE if sum(work) > self._limits.work else Verdict.OPEN

    def by_substitution(self, image: Tensor, goal: Goal, eps: float) -> Verdict:
        """For one image."""
        if self._neurons > _FORECAST_FROM_NEURONS and (outlook := self.outlook(image, goal, eps)) != Verdict.OPEN:
            return outlook
        backward, margins = self._walk(image, goal, eps, narrow)
        verdict = Verdict.TOO_LOOSE if margins is None else self._settle(backward, goal, margins)
        self._count(backward)
        return verdict

    def _comes_near(self, backward: Backward, goal: Goal, margins: Tensor) -> bool:
        """On a network that was trained for them, intervals beat linear bounds."""
        if _holds(goal, backward.enclosure.margins(goal.labels)):
            return True
        nearest = margins.argmin()[None]
        loss = backward.loss(len(self.nodes) - 1, Rows(_differences(goal, nearest), self.nodes[-1].shape))
        return bool(loss < _FORECAST_ERROR * self._limits.hopeless * margins[nearest])

    def _settle(self, backward: Backward, goal: Goal, margins: Tensor) -> Verdict:
        top, rivals = len(self.nodes) - 1, goal.wanted[0].nonzero()[:, 0]
        losses = backward.losses(
            top, len(rivals), lambda part: Rows(_differences(goal, rivals[part]), self.nodes[top].shape)
        )
        bounds = backward.enclosure.margins(goal.labels)
        bounds[0, rivals] = bounds[0, rivals].fmax(margins[rivals] - losses)
        if _holds(goal, bounds):
            return Verdict.LINEAR
        level = _level_to_reach(goal, bounds)
        allowance, short = margins[rivals] - level, ~(bounds[0, rivals] > level)
        excess = (losses / allowance.clamp_min(0))[short]
        if not (excess < self._limits.hopeless).all():
            return Verdict.TOO_LOOSE
        order = short.nonzero()[:, 0][excess.argsort(descending=True, stable=True)]
        return self._tighten(backward, _differences(goal, rivals[order]), allowance[order])

    def _tighten(self, backward: Backward, rows: Tensor, allowance: Tensor) -> Verdict:
        """The rows are the margins that CROWN leaves open, the hardest first: if it fails, the others need no work."""
        limits, relus, started = self._limits, backward.relus, backward.work
        if not any(len(lines.undecided) for lines in relus.values()):
            return Verdict.OPEN
        splitter, verdict = Splitter(backward, limits.parts, limits.work / 10), Verdict.SLOPES
        joint = JointBound(backward, limits.neurons) if len(relus) == len(backward.lines) else None
        for row, allowed, loss in zip(rows, allowance, splitter.unsplit_losses(rows, allowance), strict=True):
            if loss < allowed:
                continue
            if backward.work - started > limits.work:
                return Verdict.TOO_LARGE
            if joint and joint.loss(row, float(allowed)) < allowed:
                verdict = max(verdict, Verdict.JOINT)
            elif loss < limits.splittable * allowed and splitter.proves(row[None], allowed[None]):
                verdict = Verdict.SPLITS
            else:
                return Verdict.OPEN
        return verdict

    def _walk(
        self, image: Tensor, goal: Goal, eps: float, tighten: Callable[[Backward, int], object]
    ) -> tuple[Backward, Tensor | None]:
        """Draw every layer's lines. Returns the clean margins less their rounding, or None as soon as hope is gone."""
        enclosure = self._enclosure(image, eps)
        backward, lost = Backward(self.nodes, enclosure, self._chunks), 0.0
        gradients, margin = self._gradients(image, goal)
        for index in enclosure.walk():
            tighten(backward, index)
            backward.relax(index)
            lost += float(backward.lines[index].gap_loss(Rows(gradients.pop(index), self.nodes[index].shape)))
            if not lost < _GRADIENT_ERROR * self._limits.hopeless * margin:
                return backward, None
        logits, slack = (known[len(self.nodes) - 1][0] for known in (enclosure.clean, enclosure.slack))
        return backward, ((logits - slack)[goal.labels] - logits - slack).masked_fill(~goal.wanted[0], torch.inf)

    @torch.enable_grad()
    def _gradients(self, image: Tensor, goal: Goal) -> tuple[dict[int, Tensor], float]:
        """Of the least clean margin at each nonlinear node, and that margin."""
        values = activations(self.nodes, image.detach().float().requires_grad_())
        margin = (values[-1][0, goal.labels] - values[-1][goal.wanted]).min()
        bent = [index for index, node in enumerate(self.nodes) if not isinstance(node.layer, Linear)]
        gradients = torch.autograd.grad(margin, [values[index] for index in (*bent, 0)])
        self.passes += 2
        return dict(zip(bent, gradients, strict=False)), float(margin.detach())

    def _enclosure(self, images: Tensor, eps: float) -> Enclosure:
        self.passes += _INTERVAL_PASSES * len(images)
        radii = images.new_full((len(images),), (eps + ROUNDING) * _RADIUS_ROUNDING, dtype=torch.float64)
        return Enclosure(self._exact, images.double(), radii, self._norm)

    def _count(self, backward: Backward) -> None:
        self.passes += backward.work / self._work_of_a_pass


def _differences(goal: Goal, rivals: Tensor) -> Tensor:
    """The true logit minus each of these, as rows."""
    classes = torch.arange(goal.wanted.shape[1], device=rivals.device)
    return (classes == goal.labels).float() - (classes == rivals[:, None]).float()


def _holds(goal: Goal, margins: Tensor) -> Tensor:
    """Whether these lower bounds on the margins leave the attacker no success. NaN proves nothing."""
    above = ((margins > 0) | ~goal.wanted).all(1)
    if goal.confidence is None:
        return above
    return above & (goal.margin(-margins.where(goal.wanted, 0)) > _CONFIDENCE_ROUNDING)


def _level_to_reach(goal: Goal, margins: Tensor) -> float:
    """A level such that it would do to lift every margin above it."""
    if goal.confidence is None:
        return 0
    enough = max(math.log(goal.confidence / (1 - goal.confidence) * margins.shape[1]), 0) + 1
    levels = torch.linspace(0, enough, 256).to(margins)
    tried = goal[goal.labels.new_zeros(len(levels))]
    return float(levels[_holds(tried, margins.fmax(levels[:, None]))][0])
