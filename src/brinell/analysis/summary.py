"""The layout of summary.json. Rates are fractions, and intervals are 95%."""

from typing import Literal

from brinell.analysis.cases.layout import CaseFigures
from brinell.analysis.certified.layout import CertifiedFigures
from brinell.analysis.gate.layout import Gate
from brinell.analysis.layout import Accuracy, Interval, Record
from brinell.analysis.natural.layout import NaturalFigures
from brinell.analysis.outsider.layout import OutsiderFigures
from brinell.analysis.risk.layout import RiskFigures
from brinell.analysis.served.layout import ServedFigures
from brinell.analysis.unknown.layout import UnknownFigures
from brinell.findings import Finding
from brinell.store.data_record import DataRecord
from brinell.store.records import AttackRecord, ModelRecord


class Clean(Accuracy):
    no_answer: int
    """Images on which the model returned NaN. They are never counted as right."""


class CurvePoint(Record):
    eps: float
    robust: int
    """Images that were right when clean, and on which the attack did not succeed: an upper bound."""
    accuracy: float
    interval: Interval
    broken: int
    """Those of the attacked images on which the attack succeeds within eps."""
    asr: float | None
    """Attack success rate: broken over attacked; null when there were none."""
    asr_interval: Interval | None
    broken_8bit: int
    """Those of the broken for which a failing 8-bit image within eps was also found."""
    robust_plain: int | None
    """Where a confidence threshold is set: images still right, however unsure."""
    robust_confident: int | None
    """Where a confidence threshold is set: images still right with at least that probability."""
    expected_accuracy: float | None
    """For a random model: the share of right answers on fresh draws, with the failures found in place."""


class PlainPgd(Record):
    """What 20 steps of PGD on the model's own gradients would have claimed."""

    eps: float
    robust: int
    accuracy: float
    passes: int


class AttackAlone(Record):
    name: str
    single_step: bool
    robust: list[int]
    """At each eps of the curve."""
    rejected: int
    """Returned images that lay outside eps or [0, 1], and were not counted."""


class Audit(Record):
    """Other attacks on random survivors, each at the largest eps that it survived."""

    images: int
    survivors: int
    """How many images survived some eps, and could have been drawn."""
    found: int
    found_by: dict[str, int]
    found_before_widening: int
    """What a first audit found. If anything, the search was widened, and the other fields describe a second."""
    most_left: int
    """With 95% confidence, these attacks would break at most this many of the survivors that were not drawn."""
    significant: bool
    """Whether the finds show that over 1% of the survivors could be broken."""
    settings: str
    passes: int


class Adversarial(Record):
    attack: AttackRecord
    attacked: int
    """The images that a success rate divides by: right when clean, and in the criterion's scope."""
    curve: list[CurvePoint]
    median_distance: float | None
    """The distance within which half of the attacked images were broken; null if fewer were."""
    passes: int
    """Forward and backward passes, one per image each, without those of the audit and of plain PGD."""
    random_searched: int
    """Images attacked by random search because their gradients were missing, zero or misleading."""
    findings: list[Finding]
    """Signs of masked gradients or randomness, and what was done about each."""
    plain_pgd: PlainPgd | None
    """Only where there are findings."""
    by_attack: list[AttackAlone]
    """Only where attacks were named. The curve is the worst case per image."""
    audit: Audit | None


class CheckItem(Record):
    topic: str
    met: bool
    answer: str


class Measured(ServedFigures, CaseFigures, CertifiedFigures, OutsiderFigures, UnknownFigures, NaturalFigures):
    """Every figure but those that weigh the others."""

    format: Literal[1] = 1
    status: Literal["done", "inconclusive"]
    cautions: list[str]
    """What weakens these figures. The reasons why a run is inconclusive come first."""
    clean: Clean
    adversarial: Adversarial | None
    checklist: list[CheckItem]
    """Eight questions to ask of a robustness figure."""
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


class Summary(RiskFigures, Measured):
    gate: Gate | None = None
    """Null where there is neither a limit nor a baseline."""
    shifted: "Summary | None"
    """The same figures on a second test set, from other conditions."""
