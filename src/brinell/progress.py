"""How a run tells its caller how far it is."""

from collections.abc import Callable

OnProgress = Callable[[str, float, int], None]
"""Takes a stage's name, the images done, and the images in all."""


def silent(_stage: str, _done: float, _total: int) -> None:
    pass
