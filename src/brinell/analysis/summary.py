"""The layout of summary.json. Rates are fractions, and intervals are 95%."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from brinell.analysis.statistics import Interval
from brinell.store.records import AttackRecord, DataRecord, ModelRecord


class Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)


class Accuracy(Record):
    correct: int
    total: int
    accuracy: float
    interval: Interval


class Clean(Accuracy):
    no_answer: int
    """Images on which the model returned NaN. They are never counted as right."""


class CurvePoint(Record):
    eps: float
    robust: int
    """Images still right under attack: an upper bound."""
    accuracy: float
    interval: Interval
    broken: int
    """Images that were right when clean and fail within eps."""
    asr: float | None
    """Attack success rate: broken over clean.correct; null when no image was right."""
    asr_interval: Interval | None
    broken_8bit: int
    """Those of the broken for which a failing 8-bit image within eps was also found."""


class Adversarial(Record):
    attack: AttackRecord
    curve: list[CurvePoint]
    median_distance: float | None
    """The distance within which half of the correct images were broken; null if fewer were."""
    passes: int
    """Forward and backward passes, one per image each."""
    random_searched: int
    """Images attacked by random search because their gradients were missing, zero or misleading."""


class SweepPoint(Accuracy):
    strength: float


class Sweep(Record):
    title: str
    unit: str
    curve: list[SweepPoint]
    knee: float | None
    """The last strength before accuracy falls sharply; null for none in range."""
    knees: dict[Literal["down", "up"], float | None]
    """The knee in each direction that the sweep runs. `knee` is the one nearest to 0."""


class Share(Record):
    count: int
    total: int
    rate: float
    interval: Interval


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


class Summary(Record):
    format: Literal[1] = 1
    status: Literal["done", "inconclusive"]
    cautions: list[str]
    """What weakens these figures."""
    clean: Clean
    adversarial: Adversarial | None
    natural: dict[str, Sweep]
    ood: dict[str, Unknown]
    not_tested: list[str]
    model: ModelRecord
    data: DataRecord
    note: str
    seed: int
    started: str
    seconds: float
    """Time spent measuring."""
    reused: int
    """Stored pieces of work that a resumed run did not repeat."""
    device: str
    versions: dict[str, str]
