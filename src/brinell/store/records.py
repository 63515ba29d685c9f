"""What a run stores."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel

EXAMPLES = 4
"""How many of its easiest and of its hardest images a run can show."""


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


class DataRecord(BaseModel):
    source: str
    sha256: str
    images: int
    available: int
    labels: str | None = None


class AttackRecord(BaseModel):
    norm: str
    eps: tuple[float, ...]
    method: str
    version: int
    settings: str
    success: str


class SweepRecord(BaseModel):
    title: str
    unit: str
    strengths: tuple[float, ...]


class Header(BaseModel):
    """The context of every figure in a run."""

    started: str
    note: str
    seed: int
    confidence: float
    model: ModelRecord
    probe: tuple[float, ...]
    """Some logits on the first images. They tell apart models whose weights agree and whose code does not."""
    classes: tuple[str, ...]
    data: DataRecord
    attack: AttackRecord | None
    natural: dict[str, SweepRecord]
    ood: dict[str, DataRecord]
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
        if named := [name for name in ours if ours[name] != theirs[name]]:
            return named
        rounding = 1e-4 * max(map(abs, self.probe))
        same = len(self.probe) == len(other.probe) and math.dist(self.probe, other.probe) <= rounding
        return [] if same else ["model's answers"]

    def _identity(self) -> dict[str, Any]:
        model = self.model
        return {
            "model": model.sha256,
            "preprocessing": (model.input, model.resizing, model.mean, model.std, model.output_kind, model.output),
            "data": self.data.sha256,
            "attack": self.attack and (self.attack.norm, self.attack.method, self.attack.version),
            "eps": self.attack and self.attack.eps,
            "natural sweeps": {name: sweep.strengths for name, sweep in self.natural.items()},
            "unknown inputs": {name: data.sha256 for name, data in self.ood.items()},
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


Row = Answer | Attacked | Corrupted | Picture


@dataclass
class Piece:
    """One stage's work on one shard. It is stored whole or not at all."""

    stage: str
    shard: int
    rows: list[Row] = field(default_factory=list)
    passes: int = 0
    seconds: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)
