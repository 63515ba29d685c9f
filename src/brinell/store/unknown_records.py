"""What a run stores about its unknown inputs, and about test images that also occur in training."""

from typing import Any

from pydantic import BaseModel, TypeAdapter

from brinell.store.data_record import DataRecord

SOFTMAX = "softmax"
"""The detector that every run has: its score is minus the log odds of an Answer."""
SOFTMAX_SCORE = "-log(p / (1 - p)) of the top probability p"
SHOWN = 6
"""How many pictures of one kind a page shows."""

# The names of blobs. COPIES holds one training shard's list of Copy.
COPIES, TRAINING_PICTURE, COPIED_PICTURE = "copies of test images", "training image", "copied test image"


def score_name(detector: str, dataset: str) -> str:
    """The name of the measure that holds a detector's scores on a set."""
    return f"{detector} score: {dataset}"


def pictures_name(dataset: str) -> str:
    return f"confident mistake: {dataset}"


class Copy(BaseModel):
    """A training image that shows the same picture as a test image."""

    test: int
    training: int
    training_name: str
    exact: bool
    difference: float


COPY_LIST = TypeAdapter(list[Copy])


class FeatureRecord(BaseModel):
    layer: str
    """The layer whose input is the feature vector."""
    width: int
    fitted_on: int
    """How many training images: all of them, or the first of each class in turn."""


class UnknownHeader(BaseModel):
    ood: dict[str, DataRecord]
    ood_generated: bool = False
    """Whether the sets of `ood` were generated, because the user gave none."""
    detectors: dict[str, str] = {SOFTMAX: SOFTMAX_SCORE}
    """How each one's score is computed, the simplest detector first."""
    detectors_left_out: dict[str, str] = {}
    """Why each of the others could not be used."""
    features: FeatureRecord | None = None
    train: DataRecord | None = None
    reject: float = 0.05

    def unknown_identity(self) -> dict[str, Any]:
        # Generated sets follow from the seed and the data, which have entries of their own.
        sets = {name: self.ood_generated or data.sha256 for name, data in self.ood.items()}
        return {
            "unknown inputs": sets,
            "training images": self.train and self.train.sha256,
            "detectors": (self.detectors, self.features and self.features.layer),
        }
