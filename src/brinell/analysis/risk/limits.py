"""The worst case that the user accepts."""

from dataclasses import dataclass
from typing import Self

from brinell.analysis.layout import Share
from brinell.analysis.risk.layout import Standing
from brinell.store.records import Header

DEFAULT_FLOOR, DEFAULT_SEVERE_LIMIT = 0.8, 0.01
WORST_FIRST: tuple[Standing, ...] = ("fails", "unsure", "meets")


@dataclass(frozen=True)
class Limits:
    floor: float
    severe: float

    @classmethod
    def of(cls, header: Header) -> Self:
        severe = DEFAULT_SEVERE_LIMIT if header.severe_limit is None else header.severe_limit
        return cls(header.floor or DEFAULT_FLOOR, severe)

    def standing(self, right: Share, severe: Share | None) -> Standing:
        if right.rate < self.floor or (severe and severe.rate > self.severe):
            return "fails"
        # No interval ever clears a limit of "none at all", so that is judged on the counts.
        unsure = right.interval[0] < self.floor < 1 or (severe and 0 < self.severe < severe.interval[1])
        return "unsure" if unsure else "meets"
