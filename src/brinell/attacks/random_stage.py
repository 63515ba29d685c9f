"""The engine's use of Square, where gradients are missing or of no use."""

import torch
from torch import Tensor

from brinell.attacks.square import Square
from brinell.core.search import Search
from brinell.progress import OnShare

STAGES = (60, 200, 600, 1800, 5000)
_ALWAYS_KEPT, _NEAR_MISS = 4, 0.1
# After this many queries, an image is left if it needs several times the progress made so far.
_PATIENCE, _OUT_OF_REACH = 600, 3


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
