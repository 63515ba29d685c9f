"""What hardening.json holds."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from brinell.config.harden import Augmentation, Method
from brinell.eps import NormName
from brinell.store.records import ModelRecord

VERSION = 2
"""Raise it when the same recipe gives other weights."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class PhotoRecord(_Record):
    title: str
    strengths: tuple[float, ...]
    code: str


class Recipe(_Record):
    """The options, with every default settled."""

    method: Method
    norm: NormName
    eps: float
    steps: int
    """Of the attack; 0 where the method has none."""
    beta: float | None
    sigma: float | None
    corruptions: dict[str, PhotoRecord]
    augment: tuple[Augmentation, ...]
    epochs: int
    batch_size: int
    learning_rate: float | None
    group_norm: bool
    seed: int


class ImageCounts(_Record):
    sha256: str
    """Of the images and labels that were kept."""
    trained: int
    held_out: int
    dropped: int
    """Test images, and copies and cases of them."""


class Scores(_Record):
    """Accuracy on the held-out training images."""

    clean: float
    robust: float
    """Under PGD; for noise, under that noise; for ibp, as proved; for standard, the clean figure."""
    bad_photos: float | None
    one_answer: bool
    """Whether images of several classes all got the same answer."""

    @property
    def rank(self) -> tuple[bool, float]:
        """No attack moves a model that always gives one answer, and it is of no use."""
        return not self.one_answer, self.robust + (self.bad_photos or 0)


class Checkpoint(_Record):
    epoch: float
    scores: Scores


class Rollback(_Record):
    epoch: float
    to_epoch: float
    reason: str
    remedy: str


class History(BaseModel):
    start: Scores
    checkpoints: list[Checkpoint] = []
    """Of the averaged weights, after the warm-up."""
    chosen: Checkpoint | None = None
    rollbacks: list[Rollback] = []


class Training(_Record):
    version: int = VERSION
    model: ModelRecord
    classes: tuple[str, ...]
    images: ImageCounts
    recipe: Recipe
    from_scratch: bool
    history: History | None = None
    """Null until the training has ended."""

    def differences(self, other: "Training") -> list[str]:
        """What would make the weights differ, under names that a message can use."""
        ours, theirs = self._identity(), other._identity()
        return [name for name in ours if ours[name] != theirs[name]]

    def _identity(self) -> dict[str, Any]:
        model = self.model
        return {
            "model": model.sha256,
            "preprocessing": (model.input, model.resizing, model.mean, model.std, model.output_kind, model.output),
            "classes": self.classes,
            "training images": self.images.sha256,
            **{name.replace("_", " "): value for name, value in self.recipe},
            "version of Brinell": self.version,
        }
