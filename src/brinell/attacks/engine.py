"""The default attack: scout, race, check that gradients can be believed, else search at random."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brinell.attacks.descent import FIRST_RUN_STEPS, MOST_RESTARTS
from brinell.attacks.race import Race
from brinell.attacks.refine import tighten
from brinell.attacks.scout import scout
from brinell.attacks.square import Square
from brinell.attacks.windows import RESTART_LENGTHS
from brinell.core.search import Search
from brinell.progress import OnShare

VERSION = 1
"""Raised whenever the same seed would give other results, so that stored runs are not mixed."""

_PROBE_IMAGES = 8
# (queries, the share of the gradients' effect above which random search stays under suspicion)
_PROBE_STAGES = ((10, 0.16), (30, 0.4), (100, 0.55))
# Failures from far outside the usual windows mean that descents stall: the limits are then halved.
_SURPRISING_WIDENING = 2.5
_RANDOM_SEARCH_STAGES = (60, 200, 600, 1800, 5000)
_ALWAYS_KEPT, _NEAR_MISS = 4, 0.1

SETTINGS = (
    f"Projected descent on the margin to each rival class in reach: up to {FIRST_RUN_STEPS} steps from the clean "
    f"image (first step to the edge of the ball, then falling as 1/sqrt(step)); for near misses up to "
    f"{MOST_RESTARTS} restarts of {RESTART_LENGTHS[0]} to {RESTART_LENGTHS[1]} steps (cosine schedule); "
    f"Square with up to {_RANDOM_SEARCH_STAGES[-1]:,} queries where gradients are missing or mislead."
)


@dataclass(frozen=True)
class Diagnosis:
    """What the engine saw of the model's gradients."""

    probe: float | None
    """The margin that random search removed over the margin that gradients removed (a median)."""
    random_searched: int
    """Images that were given to Square because their gradients were missing, zero or misleading."""


def run_engine(search: Search, on_progress: OnShare = lambda _: None, *, distances: bool = False) -> Diagnosis:
    """With `distances`, also search between the radii for each image's closest failure."""
    if search.model.stand_in is None:
        rows = search.standing()
        _random_search(search, rows, on_progress)
        return Diagnosis(None, len(rows))

    scout(search)
    race = Race(search, on_progress)
    race.run()
    if distances:
        tighten(search)
        race.run()
    race.spot_check()
    probe, misleading = _probe(search, race)
    rows = search.standing()
    doubted = rows if misleading else rows[race.blind[rows]]
    _random_search(search, doubted, on_progress)
    race.run()
    return Diagnosis(probe, len(doubted))


def _probe(search: Search, race: Race) -> tuple[float | None, bool]:
    """Compare a short random search with the gradients, on a few survivors."""
    clean = search.clean_margin
    by_gradients = clean - race.pairs.lowest.amin(1)
    level = search.level
    square = Square(search, search.shuffled(search.standing())[:_PROBE_IMAGES])
    surprised = bool(race.pairs.windows.tried_widening.max() > _SURPRISING_WIDENING)
    ratio = None
    for queries, limit in _PROBE_STAGES:
        square.run_until(queries)
        if (search.level < level).any():
            return None, True
        if not len(square.rows):
            return None, False
        by_chance = (clean[square.rows] - square.lowest).clamp_min(0)
        ratio = float((by_chance / by_gradients[square.rows]).nan_to_num(1, 10).median())
        if ratio <= (limit / 2 if surprised else limit):
            return ratio, False
    return ratio, True


def _random_search(search: Search, rows: Tensor, on_progress: OnShare) -> None:
    """Square, going on after each stage with the nearer half and with all that are closing in."""
    clean = search.clean_margin
    square = Square(search, rows)
    before = clean.clone()
    for stage, queries in enumerate(_RANDOM_SEARCH_STAGES):
        on_progress(1 - 1 / (stage + 1))
        square.run_until(queries)
        closing_in = (before[square.rows] - square.lowest > square.lowest / 2) | square.lowest.isinf()
        before[square.rows] = square.lowest
        score = (square.lowest / (clean[square.rows] - square.lowest).clamp_min(0)).nan_to_num(torch.inf)
        rank = score.argsort(stable=True).argsort()
        # Early ranks are mostly luck, and early stages are cheap.
        kept = max(len(rank) / 2, _ALWAYS_KEPT, _RANDOM_SEARCH_STAGES[-1] / queries)
        square.keep((rank < kept) | (score < _NEAR_MISS) | closing_in)
