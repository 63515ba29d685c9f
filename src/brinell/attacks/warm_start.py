"""Begin an attack at points that fooled another model."""

import torch
from torch import Tensor

from brinell.attacks.descent import FIRST_RUN_STEPS, Descents
from brinell.attacks.refine import tighten
from brinell.attacks.strides import usual_stride
from brinell.attacks.vote import SHORT_VOTE, settle
from brinell.core.search import Search


def warm_start(search: Search, points: Tensor, rivals: Tensor) -> None:
    """Try each point, and descend from it towards its old wrong class. Later attacks get only the images left."""
    rows = search.standing()
    if len(rows):
        search.query(rows, points[rows])
    if search.model.stand_in is not None:
        rows = search.standing()
        _descend(search, rows, points[rows], rivals[rows])
        if search.model.draws == 1:
            tighten(search)
    # An outsider pays for each draw of a random model.
    settle(search, allowed=None if search.model.access == "white-box" else torch.full_like(search.distance, SHORT_VOTE))
    search.stay_below(search.distance)


def _descend(search: Search, rows: Tensor, points: Tensor, rivals: Tensor) -> None:
    # The old answer may have been NaN, or the right class with too little confidence.
    wanted = search.goal.wanted[rows].gather(1, rivals.clamp_min(0)[:, None])[:, 0] & (rivals >= 0)
    pool = Descents.first_runs(search, usual_stride(search.norm), rows, torch.where(wanted, rivals, search.rival[rows]))
    pool.point, pool.age = points, pool.age + 2
    for _ in range(FIRST_RUN_STEPS):
        if not len(pool):
            break
        pool.step(search, pool.measure(search)[1])
        pool = pool[search.level[pool.row] > 0]
