"""The layout of replay.json, and its figures."""

import math
from collections.abc import Sequence
from typing import Literal

from brinell.analysis.layout import Record
from brinell.eps import NormName
from brinell.store.case_records import CLEARLY, Status, Tally
from brinell.store.records import ModelRecord

AfreshStatus = Literal["broken", "wrong when clean", "not broken"]


class ReplayedCase(Record):
    file: str
    image: str
    test: str
    criterion: str
    label: str
    status: Status
    prediction: str | None
    """This model's answer to the saved file."""
    old_prediction: str
    found_on: str
    fixed_on: str | None
    """For a case that fails again: the newest model that got it right."""
    damaged_files: list[str]
    norm: NormName
    eps: float | None
    distance: float
    """Between the saved files."""
    afresh: AfreshStatus | None
    """What a new attack within eps did to the clean image. Null for a bad photo or a damaged case."""
    afresh_distance: float | None
    old_distance: float | None
    """What the attack on the old model needed. Like afresh_distance, it is not rounded to 8 bits."""


class AfreshCounts(Record):
    """A library holds only images that an earlier model failed on, so these never show a model to be better."""

    attacked: int
    broken: int
    """Within the eps of the case, or wrong when clean."""
    broken_though_fixed: int
    """Those of the broken whose saved file no longer works."""
    wrong_when_clean: int
    closer: int
    """Broken by a clearly smaller change than the old model was."""
    farther: int
    """Broken only by a clearly larger change, or not at all."""


class ReplaySummary(Record, Tally):
    format: Literal[1] = 1
    status: Literal["done", "regressed", "inconclusive"]
    cautions: list[str]
    library: str
    model: ModelRecord
    afresh: AfreshCounts
    forgotten: int
    """Damaged cases that were taken out of the library."""
    passes: int
    cases: list[ReplayedCase]


def afresh_status(distance: float | None) -> AfreshStatus | None:
    if distance is None:
        return None
    return "wrong when clean" if distance == 0 else "broken" if math.isfinite(distance) else "not broken"


def afresh_counts(cases: Sequence[ReplayedCase]) -> AfreshCounts:
    attacked = [case for case in cases if case.afresh]
    ratios = [
        math.inf if case.afresh_distance is None else case.afresh_distance / (case.old_distance or case.distance)
        for case in attacked
    ]
    broken = [case for case in attacked if case.afresh != "not broken"]
    return AfreshCounts(
        attacked=len(attacked),
        broken=len(broken),
        broken_though_fixed=sum(case.status == "fixed" for case in broken),
        wrong_when_clean=sum(case.afresh == "wrong when clean" for case in attacked),
        closer=sum(ratio < 1 / CLEARLY for ratio in ratios),
        farther=sum(ratio > CLEARLY for ratio in ratios),
    )
