"""This part's keys in summary.json."""

from brinell.analysis.layout import Interval, Record
from brinell.store.certified_records import SmoothingRecord


class CertifiedPoint(Record):
    eps: float
    certified: int
    """Images proved right within eps: a lower bound."""
    accuracy: float
    interval: Interval


class Certified(Record):
    """What bounds prove of the model itself, for the run's norm and criterion."""

    curve: list[CertifiedPoint]
    """At each eps of the attack's curve. Empty where there is an obstacle or a contradiction."""
    proved_by: dict[str, int]
    """Images by the stage that proved their largest radius."""
    obstacle: str | None
    """Why bounds cannot be computed for this model."""
    given_up: str | None
    """In words, from which eps on bounds were out of reach."""
    checked: int
    """Broken images that were bounded too, as a test of the bounds."""
    contradictions: list[str]
    """The images that are both certified and broken. Any is an error."""
    passes: int
    """The arithmetic, in forward passes."""


class SmoothedAccuracy(Record):
    """What is certified of the smoothed classifier, which is not the model that was attacked."""

    settings: SmoothingRecord
    curve: list[CertifiedPoint]
    """At L2 radius 0, and at each radius of the settings."""
    abstained: int
    wrong: int
    passes: int


class CertifiedFigures(Record):
    certified: Certified | None = None
    smoothed: SmoothedAccuracy | None = None
