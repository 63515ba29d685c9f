"""The keys of summary.json about costs and the verdict."""

from typing import Literal

from brinell.analysis.layout import Record, Share
from brinell.config import Exposure

ViewName = Literal["clean", "natural", "black-box", "white-box"]
Weight = Literal["decides", "warns", "noted"]
Standing = Literal["meets", "unsure", "fails"]
Level = Literal["low", "moderate", "unproven", "high"]


class Confusion(Record):
    label: str
    prediction: str
    severity: int | None
    count: int
    """Images of the class `label` that get this answer in the test."""
    clean: int
    """Those that get it when untouched."""
    total: int
    """All images of the class."""


class Errors(Record):
    wrong: int
    by_severity: list[int] | None
    """Images with an error of severity 1 to 5; null without costs."""
    severe: Share | None
    """Images with an error of severity 4 or 5, among all images."""
    worst: Confusion | None
    """The gravest confusion and, among equals, the one that grew most."""


class AttackErrors(Errors):
    """Each image counts with the gravest error found within eps: a lower bound."""

    eps: float
    severe_nearest: int | None
    """The severe errors among the main attack's closest failures, without the targeted searches."""


class SweepErrors(Errors):
    strength: float


class CostsNote(Record):
    source: str
    listed: int
    default: int
    """The severity of a confusion that is not listed."""
    searched: bool
    """Whether targeted searches for the severe errors ran."""


class ErrorFigures(Record):
    costs: CostsNote | None
    clean: Errors
    attack: list[AttackErrors]
    natural: dict[str, list[SweepErrors]]


class View(Record):
    """One of the results that the verdict weighs."""

    name: ViewName
    weight: Weight
    standing: Standing
    """unsure: within the limits, but an interval reaches past one, or an outsider had few queries."""
    right: Share
    severe: Share | None
    eps: float | None = None
    kind: str | None = None
    strength: float | None = None
    queries: int | None = None
    """Per image, for the black-box test of a white-box run."""
    sample: bool = False
    """Whether only a random sample of the images was tested."""
    bound: bool = False
    """Black-box was not measured, and these are the white-box figures."""


class Verdict(Record):
    level: Level
    exposure: Exposure
    floor: float
    severe_limit: float | None
    """Null without costs."""
    assumed: list[str]
    """Those of exposure, floor and severe_limit that were not given."""
    rule: str
    views: list[View]
    gaps: list[str]
    """Why this run cannot show that the risk is low."""


class ClassFigures(Record):
    name: str
    total: int
    right: dict[ViewName, int]
    """In each view of the verdict that was measured on every image."""
    severe: dict[ViewName, int]
    """Empty without costs."""


class RiskFigures(Record):
    verdict: Verdict
    errors: ErrorFigures
    per_class: list[ClassFigures]
    """The classes that have test images."""
