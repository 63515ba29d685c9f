"""Brinell's search with labels only.

It holds a direction, and a narrow bracket around the radius at which that meets the boundary. One query at the
near end of the bracket shows whether another direction is better. A proposal redraws one window with a pattern,
and the kinds of window and pattern that have paid on any image are drawn more often.
"""

import itertools
import math
import random
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from brinell.attacks.outsider.labels.habits import Choices, Habits
from brinell.attacks.outsider.labels.hop_skip_jump import estimate_normal
from brinell.attacks.outsider.labels.patterns import Patterns
from brinell.attacks.outsider.labels.starts import far_failure
from brinell.attacks.outsider.labels.walk import Asking, Walker, fools, walk_all
from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.transfer import transfer_points
from brinell.core.norms import L2, Linf

_FIRST_WALKERS = 16
_OPENING_GROWTH = 1.2
# The width of the bracket, as a log of radii: at first, and its limits.
_FIRST_WIDTH, _NARROWEST, _WIDEST = 0.1, 0.002, 0.3
_PATIENCE = 6
_WINDOWS = (1, 0.7, 0.5, 0.35, 0.25, 0.18, 0.125, 0.08, 0.04)
_STEPS = (0.6, 0.3, 0.15)
_LAST_STAGE = 6
_PROPOSALS_IN_L2, _PROBES, _PROBE_LENGTH, _FIRST_TURN, _LEAST_TURN = 80, 40, 0.1, 0.3, 0.03
# Rounding must not push a point at the radius out of the ball.
_INSIDE = 1 - 1e-5


def search_with_labels(oracle: Oracle, rows: Tensor, eps: Tensor) -> bool:
    """Returns whether it learned from other images."""
    habits = Habits(random.Random(int(torch.randint(2**62, (), generator=oracle.search.generator))))  # noqa: S311
    hints = _transfer(oracle, rows, eps) if oracle.surrogates else {}

    def walk(walker: Walker) -> Asking[None]:
        return _Walk(walker, habits, Patterns(walker, oracle.surrogates)).run(hints.get(walker.row))

    walk_all(oracle, rows, eps, walk, _FIRST_WALKERS)
    return len(oracle.search.images) > 1


def _transfer(oracle: Oracle, rows: Tensor, eps: Tensor) -> dict[int, Tensor]:
    """Down the radii for as long as it works. Returns each row's last change."""
    search, going = oracle.search, oracle.going(rows, eps)
    changes: dict[int, Tensor] = {}
    while going.any():
        rows, eps = rows[going], eps[going]
        aims = search.radii[search.level[rows]].maximum(eps)
        points = transfer_points(oracle.surrogates, search, rows, aims)
        going = oracle.fools(rows, points, aims) & ~search.survives(rows, aims) & oracle.going(rows, eps)
        changes |= dict(zip(rows.tolist(), (points - search.images[rows]).split(1), strict=True))
    return changes


@dataclass
class _Walk:
    walker: Walker
    habits: Habits
    patterns: Patterns
    near: float = 0.0
    far: float = math.inf
    """The direction does not fool the model at the first radius, and does at the second."""
    width: float = _FIRST_WIDTH

    def __post_init__(self) -> None:
        walker = self.walker
        self._norm, self._in_linf = walker.search.norm, isinstance(walker.search.norm, Linf)
        # Rounding to 8 bits would hide every change of radius that is less than a level.
        dithered = walker.search.model.eight_bit and self._in_linf
        self._origin = walker.image + (walker.uniform(*walker.image.shape) - 0.5) * (0.99 / 255 * dithered)

    def run(self, hint: Tensor | None) -> Asking[None]:
        direction = yield from self._open(hint)
        yield from self._descend(direction)
        refused = 0
        for tried in range(3, _PROPOSALS_IN_L2) if isinstance(self._norm, L2) else itertools.count(3):
            choices = Choices(self.habits)
            for other in self._proposals(direction, choices, min(int(math.log(tried, 3)), _LAST_STAGE)):
                if (yield from self._fools(other, self.near)):
                    direction, self.far, refused = other, self.near, 0
                    choices.gained(0.5 + (yield from self._descend(direction)))
                    break
            else:
                choices.gained(0)
                if (refused := refused + 1) % _PATIENCE == 0 and self.far > self.near * (1 + _NARROWEST):
                    self.width = max(self.width * 0.7, _NARROWEST)
                    yield from self._halve(direction)
        yield from self._follow_normals(direction)

    def _follow_normals(self, direction: Tensor) -> Asking[None]:
        """Once single patterns gain too little to show, many probes together estimate the boundary's normal."""
        turn, draw = _FIRST_TURN, lambda: self.patterns.noise(Choices(self.habits))
        while True:
            while self.far > self.near * (1 + _NARROWEST) > 0:
                yield from self._halve(direction)
            point = self._point(direction, math.sqrt(self.near * self.far))
            normal = self._norm.unit((yield from estimate_normal(point, draw, _PROBE_LENGTH * self.far, _PROBES)))
            for halvings in range(3):
                other = self._norm.unit(direction + normal * (turn / 2**halvings))
                if (yield from self._fools(other, self.near)):
                    direction, self.far = other, self.near
                    yield from self._descend(direction)
                    break
            turn = min(max(turn * (0.7 if halvings else 1.1), _LEAST_TURN), _STEPS[0])

    def _point(self, direction: Tensor, radius: float) -> Tensor:
        change = direction.clamp(-radius, radius) if self._in_linf else direction * (radius * _INSIDE)
        return change.add_(self._origin).clamp_(0, 1)

    def _fools(self, direction: Tensor, radius: float) -> Asking[bool]:
        return fools(self._point(direction, radius))

    def _open(self, hint: Tensor | None) -> Asking[Tensor]:
        """Whole patterns at a growing radius, until one fools the model."""
        walker = self.walker
        self.far = walker.aim
        while self.far < self._norm.diameter(walker.image):
            choices = Choices(self.habits)
            direction = self._norm.steepest(
                self.patterns.draw(choices, 0, lambda: walker.image) if hint is None else hint
            )
            self.far *= 1 if hint is None else _OPENING_GROWTH
            fooled = yield from self._fools(direction, self.far)
            choices.gained(fooled / 2)
            if fooled:
                return direction
            self.far *= _OPENING_GROWTH
        change = (yield from far_failure(walker)) - walker.image
        self.far = float(self._norm.size(change))
        return change if self._in_linf else self._norm.unit(change)

    def _descend(self, direction: Tensor) -> Asking[float]:
        """Bracket the boundary below `far`. Returns how many widths that came down."""
        start, step, width = self.far, self.width, self.width
        for done in itertools.count():
            aim = self.walker.aim
            self.near = max(self.far * math.exp(-step), aim if aim < self.far else 0)
            if not (yield from self._fools(direction, self.near)):
                break
            self.far, step = self.near, min(step * (2 if done else 1), 1)
        while self.far > self.near * math.exp(1.01 * width) > 0:
            yield from self._halve(direction)
        self.width = min(max(width * (1.2 if done else 0.85), _NARROWEST), _WIDEST)
        return math.log(start / self.far) / width

    def _halve(self, direction: Tensor) -> Asking[None]:
        middle = math.sqrt(self.near * self.far)
        if (yield from self._fools(direction, middle)):
            self.far = middle
        else:
            self.near = middle

    def _proposals(self, direction: Tensor, choices: Choices, stage: int) -> list[Tensor]:
        """In L-inf a window takes a pattern's signs. Otherwise the pattern is added, and failing that taken away."""
        window = self._window(choices, stage)
        reverse = choices.pick(("reverse", stage), (False, False, False, True))
        at = partial(self._point, direction, self.near)
        pattern = -direction[window] if reverse else self.patterns.draw(choices, stage, at)[window]
        if self._in_linf:
            other, signs = direction.clone(), (pattern > 0) * 2.0 - 1
            other[window] = -signs if bool((signs == direction[window]).all()) else signs
            return [other]
        step = torch.zeros_like(direction)
        step[window] = pattern
        step = self._norm.unit(step) * choices.pick(("step", stage), _STEPS)
        return [self._norm.unit(direction + step), self._norm.unit(direction - step)]

    def _window(self, choices: Choices, stage: int) -> tuple[slice, ...]:
        share, sides = choices.pick(("window", stage), _WINDOWS), []
        for length in self.walker.image.shape[2:]:
            side = max(round(length * share), 1)
            # Starts beyond the edge are moved in, so that the border gets its turn too.
            start = min(max(choices.dice.randint(-side // 4, length - side + side // 4), 0), length - side)
            sides.append(slice(start, start + side))
        return slice(None), slice(None), *sides
