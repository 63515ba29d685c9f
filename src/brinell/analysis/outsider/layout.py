"""This part's keys in summary.json."""

from brinell.analysis.layout import Record, Share
from brinell.config.outsider import Access
from brinell.store.outsider_records import SurrogateRecord


class QueryPoint(Record):
    queries: int
    success: Share
    """The attacked images that were broken within so many queries each."""


class Outsider(Record):
    """An attacker with one kind of access. The clean image is each image's first query."""

    images: int
    """All of the test set, or a random sample of it."""
    queries: int
    """The most that the search could spend on one image."""
    success: Share | None
    """Among the images that were right when clean; null when there were none."""
    median_queries: float | None
    """Up to the failure, among the images that were broken."""
    by_queries: list[QueryPoint]
    spent: int
    """On all images together."""
    learned: bool
    """Whether the search used what it had found on other images."""


class LabelsOnly(Record):
    """What hiding the scores buys: the failures on the same images, within the same number of queries."""

    attacked: int
    queries: int
    with_scores: int
    with_labels: int


class BesideWhiteBox(Record):
    """On the sample, before the outsiders' finds were added to the curve."""

    attacked: int
    white_box: int
    black_box: int
    """The images that each broke; for black-box, with scores or with labels."""
    only_black_box: int
    """Above 0, this is a sign of masked gradients."""


class BlackBox(Record):
    access: Access
    """The run's. Unless it is white-box, `adversarial` is an outsider's result too, and no worst case."""
    eps: float
    scores: Outsider | None
    labels: Outsider | None
    labels_only: LabelsOnly | None
    beside_white_box: BesideWhiteBox | None
    surrogates: list[SurrogateRecord]


class OutsiderFigures(Record):
    black_box: BlackBox | None = None
    """Attacks that see only what a client sees; null where none ran."""
