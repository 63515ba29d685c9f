"""What a run stores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from pydantic import BaseModel

from brinell.findings import Finding
from brinell.store.case_records import CaseHeader
from brinell.store.certified_records import CertifiedHeader
from brinell.store.data_record import DataRecord
from brinell.store.gate_records import GateHeader
from brinell.store.natural_records import NaturalHeader
from brinell.store.outsider_records import OutsiderHeader
from brinell.store.risk_records import RiskHeader
from brinell.store.served_records import ServedHeader
from brinell.store.unknown_records import UnknownHeader

EXAMPLES = 4
"""How many of its easiest and of its hardest images a run can show."""

# The stages of an attack, in the order in which they run.
SEARCH, PLAIN_PGD, AUDIT, WIDER_SEARCH, SECOND_AUDIT = (
    "adversarial",
    "plain PGD",
    "audit",
    "wider search",
    "second audit",
)

# The names of measures. PLAIN_PGD is one too.
COUNTS = "counts in the success rate"
ALONE = "distance by "
WITH_THRESHOLD, WITHOUT_THRESHOLD = "distance with the threshold", "distance without the threshold"
HELD_CLEAN, HELD_ATTACKED = "share of draws held, clean", "share of draws held, attacked"


class ModelRecord(BaseModel):
    name: str
    sha256: str
    input: tuple[int, int, int]
    """Channels, height, width."""
    resizing: str
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    output_kind: str
    output: str | None
    has_gradients: bool
    gradients: str
    """Where they came from, or why there were none."""
    unstable: bool
    """Whether one image's scores vary in a way that the run could not allow for."""
    random: bool = False
    preprocess: str | None = None


class AttackRecord(BaseModel):
    norm: str
    eps: tuple[float, ...]
    method: str
    """The names of the attacks, with commas between."""
    version: int
    settings: str
    success: str
    criterion: str = "untargeted"
    classes: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    """Those that the attacker wants, and those that it starts from if not all."""
    confidence: float | None = None
    effort: str = "standard"
    single_step: tuple[str, ...] = ()
    """Those of the attacks that take one step."""

    @property
    def names(self) -> list[str]:
        return self.method.split(",")

    @property
    def only_single_step(self) -> bool:
        return self.method == ",".join(self.single_step) and self.effort != "thorough"


class Header(
    GateHeader, ServedHeader, CaseHeader, CertifiedHeader, OutsiderHeader, RiskHeader, UnknownHeader, NaturalHeader
):
    """The context of every figure in a run."""

    started: str
    note: str
    seed: int
    confidence: float
    floor: float | None = None
    """The lowest accuracy that the user accepts."""
    model: ModelRecord
    probe: tuple[float, ...]
    """Some logits on the first images. They tell apart models whose weights agree and whose code does not."""
    classes: tuple[str, ...]
    data: DataRecord
    attack: AttackRecord | None
    shifted: bool = False
    """Whether a second test set was run too, into a store of its own."""
    pieces: int
    """How many pieces of work make the run complete."""
    reused: int = 0
    """How many were already stored when the run was last taken up."""
    remarks: tuple[str, ...]
    device: str
    versions: dict[str, str]

    def differences(self, other: "Header") -> list[str]:
        """What would make the two runs' outcomes differ, under names that a message can use."""
        ours, theirs = self._identity(), other._identity()
        if (self.attack is None) != (other.attack is None):
            return ["attack"]
        if named := [name for name in ours if ours[name] != theirs[name]]:
            return named
        rounding = 1e-4 * max(map(abs, self.probe))
        same = len(self.probe) == len(other.probe) and math.dist(self.probe, other.probe) <= rounding
        return [] if same else ["model's answers"]

    def _identity(self) -> dict[str, Any]:
        model, attack = self.model, self.attack
        return {
            "model": model.sha256,
            "preprocessing": (model.input, model.resizing, model.mean, model.std, model.output_kind, model.output),
            "data": self.data.sha256,
            "attack": attack and (attack.method, attack.version, attack.settings if attack.method != "auto" else ""),
            "norm": attack and attack.norm,
            "eps": attack and attack.eps,
            "effort": attack and attack.effort,
            "criterion": attack and (attack.criterion, attack.classes),
            "confidence": attack and attack.confidence,
            **self.natural_identity(),
            **self.unknown_identity(),
            **self.risk_identity(),
            **self.outsider_identity(),
            **self.certified_identity(),
            **self.case_identity(),
            "seed": self.seed,
        }


class Answer(NamedTuple):
    """The model's answer to an image as given. `dataset` is "" for the test set, else an unknown set's name."""

    dataset: str
    position: int
    name: str
    digest: bytes
    label: int
    prediction: int
    log_odds: float | None


class Attacked(NamedTuple):
    position: int
    distance: float
    distance_8bit: float
    prediction: int


class Measure(NamedTuple):
    """A named number about one image."""

    name: str
    position: int
    value: float


class Blob(NamedTuple):
    """Named bytes about one image, such as a picture of it."""

    name: str
    position: int
    content: bytes


class Corrupted(NamedTuple):
    kind: str
    position: int
    predictions: bytes
    """One little-endian int32 per strength."""


class Picture(NamedTuple):
    """PNG files of one failure."""

    position: int
    clean: bytes
    attacked: bytes
    difference: bytes


Row = Answer | Attacked | Measure | Blob | Corrupted | Picture


@dataclass
class Piece:
    """One stage's work on one shard. It is stored whole or not at all."""

    stage: str
    shard: int
    rows: list[Row] = field(default_factory=list)
    passes: int = 0
    seconds: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)


class SearchNotes(BaseModel):
    """The details of a search's piece."""

    random_searched: int = 0
    findings: list[Finding] = []
    rejected: dict[str, int] = {}


class AuditNotes(BaseModel):
    """The details of an audit's piece."""

    images: int
    survivors: int
    found: dict[str, int]
    settings: str

    def plus(self, part: "AuditNotes") -> "AuditNotes":
        found = {name: count + part.found[name] for name, count in self.found.items()}
        return self.model_copy(update={"images": self.images + part.images, "found": found})


def search_notes(pieces: Sequence[Piece]) -> list[SearchNotes]:
    return [SearchNotes(**piece.details) for piece in pieces if piece.stage in (SEARCH, WIDER_SEARCH)]


def audit_notes(pieces: Sequence[Piece]) -> list[AuditNotes]:
    """Of the audits that ran, the first one first."""
    audits = ([piece for piece in pieces if piece.stage == stage and piece.details] for stage in (AUDIT, SECOND_AUDIT))
    return [reduce(AuditNotes.plus, (AuditNotes(**piece.details) for piece in parts)) for parts in audits if parts]
