"""Bring failures that are already found closer."""

from brinell.attacks.descent import Descents
from brinell.attacks.strides import usual_stride
from brinell.core.margins import NO_ANSWER
from brinell.core.search import Search
from brinell.eps import SMALLEST_EPS

# Each step aims at the crossing, and the last a little beyond it, so that it lands.
_OVERSHOOTS = (1.0, 1.0, 1.0, 1.0, 1.02)


def tighten(search: Search) -> None:
    """Go on descending from each failure, while moving its radius to where the margin crosses 0.

    The search stopped at the first failure on the grid, which can be far from the closest. This goes
    down as far as the radius that the image survived, and may break it there.
    """
    rows = search.broken()
    rows = rows[search.prediction[rows] != NO_ANSWER]
    if not len(rows):
        return
    floor = search.radii[search.level[rows]].clamp_min(SMALLEST_EPS)
    pool = Descents.first_runs(search, usual_stride(search.norm), rows, search.rival[rows])
    pool.point, pool.radius, pool.age = search.adversarial[rows], search.distance[rows], pool.age + 2
    # Nearly every step fails a little closer, and only the closest is worth a confirmation.
    draft = search.alone()
    draft.take_over(search)
    for overshoot in _OVERSHOOTS:
        logits, gradient = pool.gradients(search)
        failed = search.fails(rows, logits)
        draft.keep_closest(rows[failed], pool.point[failed], logits[failed])
        aim = pool.crossing(search, search.goal[rows].margin(logits)) * overshoot
        pool.step(search, gradient)
        pool.resize(search, aim.nan_to_num(0).minimum(draft.distance[rows]).maximum(floor))
    search.query(rows, pool.point)
    search.confirm(draft)
