"""The set-up for a second test set, from other conditions."""

from contextlib import AbstractContextManager
from typing import Any

from brinell.evaluation.query_plan import query_plan
from brinell.evaluation.setup import Setup, set_up


def set_up_shifted(model: Any, first: Setup) -> AbstractContextManager[Setup]:
    """The first set has settled the classes and the size. On the second, accuracy may truly be at chance."""
    same: dict[str, Any] = {"classes": first.labelling.classes, "size": first.test.shaping.size}
    if first.network.service:
        # The first set's limit was cut so that both fit the budget.
        same["queries"] = query_plan(first).limit
    config = first.config.model_copy(update=same | {"shifted": None, "allow_chance": True, "cases": None})
    # A service keeps its one client, budget and rate limit.
    return set_up(first.network if first.network.service else model, first.config.shifted, config)
