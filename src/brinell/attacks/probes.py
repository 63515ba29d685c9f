"""Short trials on a few survivors, which show whether a failed descent can be believed."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brinell.attacks.descent import Descents
from brinell.attacks.race import Race
from brinell.attacks.square import Square
from brinell.attacks.strides import Stride
from brinell.core.goal import Goal
from brinell.core.norms import L2
from brinell.core.search import Search

_PROBE_IMAGES = 8
_UNBOUNDED_IMAGES = 2
_TRIAL_STEPS = 6
_MOST_SHARE = 10
# Of the way to the best point: far too little to change the gradient of a network with sound ones.
_NUDGE = 0.02
_LEAST_COSINE = 0.5


@dataclass(frozen=True)
class Probe:
    """Some survivors, and how far a race has pushed them."""

    race: Race
    rows: Tensor

    @classmethod
    def after(cls, race: Race) -> "Probe":
        race.pairs.follow_search()
        return cls(race, race.search.shuffled(race.search.standing())[:_PROBE_IMAGES])

    @classmethod
    def run_on(cls, race: Race) -> "Probe":
        """On images that have had a whole descent, so that another search gains nothing by merely being longer."""
        race.run(restarts=False)
        rows = cls.after(race).rows
        race.run_on(rows)
        return cls(race, rows[race.search.level[rows] > 0])

    def mostly_fallen(self) -> bool:
        """Whether other searches have since broken half of these images, and more than one."""
        fallen = int((self.race.search.level < self.race.pairs.level)[self.rows].sum())
        return fallen >= max(len(self.rows) / 2, 2)

    def shares(self, rows: Tensor, lowest: Tensor) -> Tensor:
        """The margin that another search removed, over the margin that the race removed."""
        search, pairs = self.race.search, self.race.pairs
        clean = search.clean_margin[rows]
        shares = (clean - lowest).clamp_min(0) / (clean - pairs.lowest[rows].amin(1))
        return shares.nan_to_num(1).clamp_max(_MOST_SHARE)

    def random_search(self, stages: tuple[tuple[int, float], ...], quantile: float) -> bool:
        """Whether a quantile of Square's shares stays above a limit after each of the given numbers of queries."""
        search = self.race.search
        if search.model.draws > 1:
            # Its best draw would be luck, not progress.
            return False
        square = Square(search, self.rows, search.radii[search.level[self.rows]])
        for queries, limit in stages:
            square.run_until(queries)
            broken = torch.full((len(self.rows) - len(square.rows),), _MOST_SHARE).to(square.lowest)
            shares = torch.cat([self.shares(square.rows, square.lowest), broken])
            if shares.quantile(quantile, interpolation="lower") <= limit:
                return False
        return True

    def descents(self, stride: Stride) -> float:
        """The usual share that a few steps reach, with whatever stand-in the model is using."""
        search, rows = self.race.search, self.rows
        pool = Descents.first_runs(search, stride, rows, self.race.pairs.lowest[rows].argmin(1))
        pool.radius = search.radii[self.race.pairs.level[rows]]
        lowest = search.clean_margin[rows]
        for _ in range(_TRIAL_STEPS if len(rows) else 0):
            logits, gradient = pool.measure(search)
            lowest = lowest.fmin(search.goal[rows].margin(logits))
            pool.step(search, gradient)
        return float(self.shares(rows, lowest).log1p().mean().expm1().nan_to_num(0))

    def gradients_are_noisy(self) -> bool:
        """Whether a tiny move turns the gradient."""
        search, rows = self.race.search, self.rows
        images, goal = search.images[rows], search.goal[rows]
        here, there = (
            L2().unit(search.model.gradients(points, lambda logits, index: goal[index].margin(logits))[1])
            for points in (images, images.lerp(self.race.pairs.best_point[rows], _NUDGE))
        )
        return bool((here * there).flatten(1).sum(1).median() < _LEAST_COSINE) and bool(here.any())

    def unbounded_attack_fails(self) -> bool:
        """With the whole of [0, 1] to move in, a sound attack finds a wrong answer. A miss is tried on more images."""
        first, rest = self.rows[:_UNBOUNDED_IMAGES], self.rows[_UNBOUNDED_IMAGES:]
        missed = self._unbounded_misses(first)
        return missed > 0 and 2 * (missed + self._unbounded_misses(rest)) >= len(self.rows)

    def _unbounded_misses(self, rows: Tensor) -> int:
        if not len(rows):
            return 0
        search = self.race.search
        goal, images = Goal.untargeted(search.goal.labels[rows], search.model.class_count), search.images[rows]
        unbounded = Search(search.model, images, goal, search.norm, [search.norm.diameter(images)], 0)
        Race(unbounded, self.race.stride).run()
        return len(unbounded.standing())
