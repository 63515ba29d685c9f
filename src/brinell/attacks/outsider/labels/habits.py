"""Choices that lean towards what has paid so far, on any image."""

import random
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

_Option = TypeVar("_Option")
# An option starts with this many average results to its name, and is drawn by this power of its mean gain.
_PRIOR, _GREED = 15, 3


@dataclass
class _Tally:
    gains: list[float]
    tries: list[int]

    def weights(self) -> list[float]:
        mean = (sum(self.gains) + 0.3) / (sum(self.tries) + 1)
        pairs = zip(self.gains, self.tries, strict=True)
        return [((gain / mean + _PRIOR) / (tries + _PRIOR)) ** _GREED for gain, tries in pairs]


@dataclass
class Habits:
    dice: random.Random
    tallies: dict[Hashable, _Tally] = field(default_factory=dict)
    """By question."""


@dataclass
class Choices:
    """Those behind one proposal. They share what it gains."""

    habits: Habits
    _made: list[tuple[_Tally, int]] = field(default_factory=list)

    @property
    def dice(self) -> random.Random:
        return self.habits.dice

    def pick(self, question: Hashable, options: Sequence[_Option]) -> _Option:
        tally = self.habits.tallies.setdefault(question, _Tally([0.0] * len(options), [0] * len(options)))
        (index,) = self.dice.choices(range(len(options)), tally.weights())
        self._made.append((tally, index))
        return options[index]

    def gained(self, gain: float) -> None:
        for tally, index in self._made:
            tally.gains[index] += gain
            tally.tries[index] += 1
