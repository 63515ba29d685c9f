"""The keys of summary.json about unknown inputs."""

from brinell.analysis.layout import Interval, Record, Share
from brinell.store.data_record import DataRecord


class Unknown(Record):
    data: DataRecord
    threshold: float
    confident: Share
    """Unknown inputs given a class with a probability of at least the threshold."""
    known_confident: Share
    """The same for the test images."""
    auroc: float
    """The chance that a test image gets a higher top probability than an unknown input."""
    auroc_interval: Interval


class UnknownFigures(Record):
    ood: dict[str, Unknown]
