"""The last stretch on a masked model: small squares jump out of a minimum, and tiny steps settle in the next."""

import torch
from torch import Tensor

from brinell.attacks.descent import Descents
from brinell.attacks.pairs import Pairs
from brinell.attacks.square import Square
from brinell.attacks.strides import SETTLING
from brinell.core.norms import pick
from brinell.core.search import Search

_SCORE, _NARROWING = 0.4, 1.4
_MOST_SHARE, _ALWAYS_ROOM_FOR = 0.11, 24
_QUERIES = (80, 120, 200, 300, 400, 400)
# Squares of about 1% of the image, from this place in Square's schedule.
_SMALL_SQUARES = 2001


def finish(search: Search, pairs: Pairs) -> None:
    """Take turns on the nearest misses, from where the descents ended, for as long as they are near or closing in."""
    pairs.follow_search()
    rows, before = search.standing(), pairs.lowest.amin(1).to(search.clean_margin)
    score, order = (before / pairs.removed)[rows].sort(stable=True)
    rows = rows[order[score < _SCORE][: max(int(_MOST_SHARE * len(rows)), _ALWAYS_ROOM_FOR)]]
    points = pairs.best_point[rows]
    for turn, queries in enumerate(_QUERIES, 1):
        square = Square(search, rows, start=points, queries=_SMALL_SQUARES)
        square.run_until(_SMALL_SQUARES + queries)
        if not len(rows := square.rows):
            return
        points, lowest = _settle(search, rows, square.points)
        near = lowest < _SCORE / _NARROWING**turn * pairs.removed[rows]
        going = (near | (before[rows] - lowest > lowest / 3)) & (search.level[rows] > 0)
        before[rows] = lowest
        rows, points = rows[going], points[going]


def _settle(search: Search, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best points, and their margins."""
    goal = search.goal[rows]
    lowest, rivals = goal.margins(search.model.logits(points)).min(1)
    pool = Descents.first_runs(search, SETTLING, rows, rivals)
    pool.as_restarts(search, torch.ones_like(rows), torch.full_like(rows, SETTLING.restart_steps), points)
    for _ in range(SETTLING.restart_steps):
        logits, gradient = pool.measure(search)
        margin = goal.margin(logits)
        better = margin < lowest
        points, lowest = pick(better, pool.point, points), margin.where(better, lowest)
        pool.step(search, gradient)
    return points, lowest
