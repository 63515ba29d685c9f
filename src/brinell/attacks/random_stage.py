"""The engine's use of Square, where gradients are missing or cannot be trusted to the end."""

import torch
from torch import Tensor

from brinell.attacks.pairs import Pairs
from brinell.attacks.square import Square
from brinell.core.search import Search
from brinell.progress import OnShare

STAGES = (60, 200, 600, 1800, 5000)
_ALWAYS_KEPT, _NEAR_MISS = 4, 0.1
# After this many queries, an image is left if it needs several times the progress made so far.
_PATIENCE, _OUT_OF_REACH = 600, 3

_FINISH_SCORE, _FINISH_NARROWING = 0.35, 1.55
_FINISH_STAGES = (100, 300, 700, 1500)
# Squares of about 1% of the image, from this place in Square's schedule.
_SMALL_SQUARES = 2001


def search_at_random(search: Search, rows: Tensor, on_progress: OnShare, stages: tuple[int, ...] = STAGES) -> None:
    """From scratch, going on after each stage with the nearer half and with all that are closing in."""
    clean = search.clean_margin
    square = Square(search, rows)
    before = clean.clone()
    for stage, queries in enumerate(stages):
        on_progress(1 - 1 / (stage + 1))
        square.run_until(queries)
        closing_in = (before[square.rows] - square.lowest > square.lowest / 2) | square.lowest.isinf()
        before[square.rows] = square.lowest
        score = (square.lowest / (clean[square.rows] - square.lowest).clamp_min(0)).nan_to_num(torch.inf)
        rank = score.argsort(stable=True).argsort()
        # Early ranks are mostly luck, and early stages are cheap.
        kept = max(len(rank) / 2, _ALWAYS_KEPT, STAGES[-1] / queries)
        in_reach = (score < _OUT_OF_REACH) | (queries < _PATIENCE)
        square.keep((rank < kept) & in_reach | (score < _NEAR_MISS) | closing_in)


def finish_at_random(search: Search, pairs: Pairs) -> None:
    """Small squares on the near misses, from where the descents ended, for as long as they close in."""
    pairs.follow_search()
    before = pairs.lowest.amin(1).to(search.clean_margin)
    rows = search.standing()
    rows = rows[before[rows] < _FINISH_SCORE * pairs.removed[rows]]
    square = Square(search, rows, start=pairs.best_point[rows], queries=_SMALL_SQUARES)
    for stage, queries in enumerate(_FINISH_STAGES, 1):
        square.run_until(_SMALL_SQUARES + queries)
        near = square.lowest < _FINISH_SCORE / _FINISH_NARROWING**stage * pairs.removed[square.rows]
        closing_in = before[square.rows] - square.lowest > square.lowest / 3
        before[square.rows] = square.lowest
        square.keep(near | closing_in)
