"""Forward passes for searches that need no gradient."""

from torch import Tensor

from brinell.core.search import Search


def screen(search: Search, rows: Tensor, points: Tensor) -> Tensor:
    """Logits from the cheapest faithful copy. What it calls a failure is confirmed on the deployed model."""
    model = search.model
    if model.quick is None or model.eight_bit or model.draws > 1:
        return search.query(rows, points)
    logits = model._forward(model.quick, points)
    search.propose(rows, points, logits)
    return logits
