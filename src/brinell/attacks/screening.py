"""Forward passes for searches that need no gradient."""

from torch import Tensor

from brinell.core.search import Search


def screen(search: Search, rows: Tensor, points: Tensor) -> Tensor:
    """As `search.query`, but the deployed model is asked only to confirm what a cheaper copy calls a failure."""
    model = search.model
    if model.quick is None or model.eight_bit or model.draws > 1:
        return search.query(rows, points)
    logits = model.screen(points)
    search.propose(rows, points, logits)
    return logits
