"""Forward passes for searches that need no gradient."""

from torch import Tensor

from brinell.core.model import Forward, Model
from brinell.core.search import Search


def cheapest_forward(model: Model) -> Forward:
    exact = model.eight_bit or model.draws > 1
    return model.deployed if exact or model.quick is None else model.quick


def glance(model: Model, points: Tensor) -> Tensor:
    """Counted logits that steer a search, and give no verdict."""
    return model._forward(cheapest_forward(model), points)


def screen(search: Search, rows: Tensor, points: Tensor) -> Tensor:
    """As `search.query`, but the deployed model is asked only to confirm what a cheaper copy calls a failure."""
    if cheapest_forward(search.model) is search.model.deployed:
        return search.query(rows, points)
    logits = glance(search.model, points)
    search.propose(rows, points, logits)
    return logits
