"""The set-up for a second test set, from other conditions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from brinell.evaluation.query_plan import query_plan
from brinell.evaluation.setup import Setup, set_up


@contextmanager
def set_up_shifted(model: Any, first: Setup) -> Iterator[Setup]:
    """The first set has settled the classes and the size. On the second, accuracy may truly be at chance."""
    same: dict[str, Any] = {"classes": first.labelling.classes, "size": first.test.shaping.size}
    if first.network.service:
        # The first set's limit was cut so that both fit the budget.
        same["queries"] = query_plan(first).limit
    config = first.config.model_copy(update=same | {"shifted": None, "allow_chance": True, "cases": None})
    # A service keeps its one client, budget and rate limit.
    with set_up(first.network if first.network.service else model, first.config.shifted, config) as setup:
        # Another camera's photos have another size, but arrays are resized only where the user allowed it.
        shaping = replace(setup.test.shaping, resize_arrays=first.test.shaping.resize_arrays)
        yield replace(setup, test=replace(setup.test, shaping=shaping))
