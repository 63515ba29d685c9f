"""The layout of comparison.json. Rates and changes are fractions, and intervals are 95%."""

from typing import Literal

from brinell.analysis.layout import Interval, Record

Group = Literal["clean", "attack", "black-box", "certified", "severe", "natural", "ood"]
Direction = Literal["worse", "better", "unclear", "none"]

GROUPS: dict[Group, str] = {
    "clean": "clean accuracy",
    "attack": "robustness to attack",
    "black-box": "robustness to queries",
    "certified": "certified accuracy",
    "severe": "severe errors",
    "natural": "accuracy on bad photos",
    "ood": "rejecting unknown inputs",
}
MOST_FLIPS = 50
"""How many images that moved one way a page or a gate lists for one figure."""


class Change(Record):
    """One figure in two runs, on the images that count in both."""

    figure: str
    group: Group
    shifted: bool
    """Whether it is from the second test set."""
    leading: bool
    """Whether it is the figure that people quote for its group."""
    images: int
    old: float
    new: float
    old_alone: float
    new_alone: float
    """Each run's figure on its own images. Only a success rate has other images than those shared."""
    change: float
    """New minus old."""
    interval: Interval
    """For this change alone, with no allowance for the number of figures."""
    worse: int
    better: int
    """Images that moved each way."""
    p_value: float
    """Two-sided, and corrected for all the figures and runs that were compared."""
    direction: Direction
    """none: not significant. unclear: significantly better, but from a weaker or inconclusive search."""


class Flip(Record):
    image: str
    label: str | None
    old: str
    new: str
    """The answer, or the distance at which an attack succeeded."""


class Flips(Record):
    figure: str
    worse: list[Flip]
    better: list[Flip]


class Reach(Record):
    """How large a change must be, to be found four times in five. Both err on the safe side."""

    figure: str
    visible: float | None
    """With the present images; null where they are too few for any."""
    images_needed: dict[float, int]
    """Test images, by the size of the change."""


class Shortfall(Record):
    """A way in which the new run tested less than the old one."""

    group: Group
    reason: str


class Pair(Record):
    old: str
    new: str
    images: int
    changes: list[Change]
    flips: list[Flips]
    """For the leading figures, and for the one that worsened most clearly in each group."""
    reach: list[Reach]
    shortfalls: list[Shortfall]
    notes: list[str]

    @property
    def worse(self) -> list[Change]:
        """The significant worsenings, the largest first."""
        return self._moved("worse")

    @property
    def better(self) -> list[Change]:
        return self._moved("better")

    def _moved(self, direction: Direction) -> list[Change]:
        return sorted((each for each in self.changes if each.direction == direction), key=lambda c: -abs(c.change))


class Contender(Record):
    """One model's row in the trade-off table."""

    run: str
    model: str
    sha256: str
    conclusive: bool
    clean: float
    robust: list[float]
    """At each eps: an upper bound. Empty without an attack."""
    by_attack: dict[str, float]
    """At the table's eps, for each attack that was named."""
    natural: float | None
    """The mean accuracy over all bad photos."""
    price: float | None
    """Clean accuracy given up for each point of accuracy under attack gained on the first run; null with no gain."""
    beaten_by: str | None
    """A run that is at least as good both clean and at the table's eps, and better in one."""


class TradeOff(Record):
    norm: str | None
    radii: list[float]
    eps: float | None
    """The usual radius for these images, or the nearest smaller one that was searched."""
    runs: list[Contender]


class ComparisonSummary(Record):
    format: Literal[1] = 1
    pairs: list[Pair]
    """Each later run against the first."""
    trade_off: TradeOff
