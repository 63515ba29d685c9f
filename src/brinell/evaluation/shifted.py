"""The settings for a second test set, from other conditions."""

from brinell.config import Config
from brinell.evaluation.setup import Setup


def for_shifted_set(setup: Setup) -> Config:
    """The first set has settled the classes and the size. On the second, accuracy may truly be at chance."""
    same = {"classes": setup.labelling.classes, "size": setup.test.shaping.size}
    return setup.config.model_copy(update=same | {"shifted": None, "allow_chance": True, "cases": None})
