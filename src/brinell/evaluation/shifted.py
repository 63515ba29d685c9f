"""The set-up for a second test set, from other conditions."""

from contextlib import AbstractContextManager
from typing import Any

from brinell.evaluation.setup import Setup, set_up


def set_up_shifted(model: Any, first: Setup) -> AbstractContextManager[Setup]:
    """The first set has settled the classes and the size. On the second, accuracy may truly be at chance."""
    same = {"classes": first.labelling.classes, "size": first.test.shaping.size}
    config = first.config.model_copy(update=same | {"shifted": None, "allow_chance": True, "cases": None})
    # A service keeps its one client, budget and rate limit.
    return set_up(first.network if first.network.service else model, first.config.shifted, config)
