"""What the main process needs of other processes, wherever they are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from brinell.errors import InputError
from brinell.store.records import Piece

Key = tuple[str, int]
"""A task's stage and shard."""


class CannotShipError(InputError):
    """The model or the user's code works in this process, and not in another."""


@dataclass(frozen=True)
class Lost:
    """The worker died, and its task has to be given out again."""


News = float | Piece | Lost | BaseException
"""About one task: the share that is done, or how it ended."""


class Crew(Protocol):
    def brief(self, package: bytes) -> None:
        """The set-up for the orders from now on."""

    def has_room(self) -> bool:
        """Whether a worker is idle."""

    def give(self, key: Key, order: bytes) -> None:
        """Only where there is room."""

    def news(self, seconds: float) -> Iterator[tuple[Key, News]]:
        """Wait for some, at most this long."""

    def close(self) -> None: ...
