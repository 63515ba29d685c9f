"""Choices that lean towards what has paid so far, on any image."""

import random
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

_Option = TypeVar("_Option")
# An option starts with this many average results to its name, and is drawn by this power of its mean gain.
_PRIOR, _GREED = 15, 1.5
# Some options pay only together. So this share of proposals copies a recent winner, and changes a few of its choices.
_COPIED, _CHANGED, _RECENT = 0.4, 0.25, 200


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
    winners: deque[dict[Hashable, int]] = field(default_factory=lambda: deque(maxlen=_RECENT))


class Choices:
    """Those behind one proposal. They share what it gains."""

    def __init__(self, habits: Habits) -> None:
        self._habits, self.dice = habits, habits.dice
        self._made: dict[Hashable, int] = {}
        copies = habits.winners and self.dice.random() < _COPIED
        self._model = self.dice.choice(habits.winners) if copies else {}

    def pick(self, question: Hashable, options: Sequence[_Option]) -> _Option:
        tallies = self._habits.tallies
        if question not in tallies:
            tallies[question] = _Tally([0.0] * len(options), [0] * len(options))
        if question in self._model and self.dice.random() > _CHANGED:
            self._made[question] = self._model[question]
        else:
            (self._made[question],) = self.dice.choices(range(len(options)), tallies[question].weights())
        return options[self._made[question]]

    def gained(self, gain: float) -> None:
        for question, index in self._made.items():
            self._habits.tallies[question].gains[index] += gain
            self._habits.tallies[question].tries[index] += 1
        if gain:
            self._habits.winners.append(self._made)
