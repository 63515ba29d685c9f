"""How a run tells its caller how far it is."""

from collections.abc import Callable

OnProgress = Callable[[str, float, int], None]
"""Takes a stage's name, the images done, and the images in all."""

OnShare = Callable[[float], None]
"""Takes the share of one piece of work that is done, from 0 to 1."""


def silent(_stage: str, _done: float, _total: int) -> None:
    pass
