"""Forward passes for searches that need no gradient."""

from torch import Tensor

from brinell.core.search import Search


def screen(search: Search, rows: Tensor, points: Tensor) -> Tensor:
    """As `search.query`, but the deployed model is asked only to confirm what a cheaper copy calls a failure."""
    model = search.model
    if model.eight_bit or not model.screens:
        return search.query(rows, points)
    logits = model.screen(points)
    search.propose(rows, points, logits)
    return logits
