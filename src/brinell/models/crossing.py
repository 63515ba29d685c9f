"""Where a blocker is suspected: try each kind of bridge, and keep one only if it clearly does better."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from brinell.models.blockers import Kind
from brinell.models.bridge import Bridge
from brinell.models.lookout import cosine
from brinell.models.trial import STEP_SIZES, Trial, gap

_CLEARLY = 1.5
# A later kind of bridge assumes more, so it must do this much better than an earlier one.
_BETTER = 1.15
_SAME_DIRECTION = 0.98
_SPREADS = 5


@dataclass
class Crossing:
    best: Bridge | None = None
    """None where the model's own gradient is about as good as any."""
    in_front: bool = False
    """Whether a straight line to the first layer is enough to get past the blocker."""
    others: list[Bridge] = field(default_factory=list)
    """Those that work and point elsewhere."""


@dataclass(frozen=True)
class _Candidate:
    bridge: Bridge
    gradient: Tensor


def find_crossing(trial: Trial, first: Bridge, tolerance: float) -> Crossing:
    """The other kinds of bridge are made from `first`."""
    own = first.forward
    reference, tolerance = trial.logits(own), max(tolerance, _SPREADS * trial.spread)
    candidates = [*_working(trial, first, reference, tolerance)]
    if not candidates and not first.scripted:
        # A scripted function is no module, so it only shows by the trail that it breaks.
        candidates = [*_working(trial, replace(first, scripted=True), reference, tolerance)]
    if not candidates:
        return Crossing()
    in_front = any(one.bridge.past_front and one.bridge.seen.keys() <= {Kind.THRESHOLD} for one in candidates)
    plain = torch.zeros_like(candidates[0].gradient)
    with suppress(Exception):
        plain = trial.gradient(own)[1]
    candidates = [one for one in candidates if cosine(one.gradient, plain) < _SAME_DIRECTION]
    winners = _winners(trial, candidates, plain) if candidates else []
    best = _best(winners)
    kept = plain if best is None else best.gradient
    return Crossing(
        best.bridge if best else None,
        in_front,
        [one.bridge for one in candidates if cosine(one.gradient, kept) < _SAME_DIRECTION],
    )


def _working(trial: Trial, first: Bridge, reference: Tensor, tolerance: float) -> Iterator[_Candidate]:
    """The bridges that keep the logits and give a gradient."""
    for bridge in _kinds(first):
        try:
            logits, gradient = trial.gradient(bridge)
        except Exception:  # noqa: S112 - the model's code may raise anything, and another kind may do
            continue
        if gap(logits, reference) <= tolerance and gradient.any():
            yield _Candidate(bridge, gradient)


def _kinds(first: Bridge) -> Iterator[Bridge]:
    """Lazy, because the first bridge has to run before its thresholds are known."""
    yield first
    for past_front, thresholds in ((False, True), (True, False)):
        if past_front or Kind.THRESHOLD in first.seen:
            yield replace(first, past_front=past_front, thresholds=thresholds)


def _winners(trial: Trial, candidates: list[_Candidate], plain: Tensor) -> list[tuple[_Candidate, float]]:
    """Those that clearly beat the plain gradient, with the margin that each removes."""
    for sizes in STEP_SIZES:
        to_beat = trial.drop(plain, sizes)
        drops = [(one, trial.drop(one.gradient, sizes)) for one in candidates]
        winners = [(one, float(drop.sum())) for one, drop in drops if _clearly_beats(drop, to_beat)]
        if winners or to_beat.sum() > 0:
            break
    return winners


def _clearly_beats(drop: Tensor, other: Tensor) -> bool:
    return bool(drop.sum() > _CLEARLY * other.sum().clamp_min(0) and (drop - other).sign().sum() > 0)


def _best(winners: list[tuple[_Candidate, float]]) -> _Candidate | None:
    most = max((drop for _, drop in winners), default=0)
    return next((one for one, drop in winners if drop * _BETTER >= most), None)
