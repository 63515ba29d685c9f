"""Which detectors of unknown inputs a model allows, and how they are fitted to the training images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from brinell.core.batch import Batch, derive_seed, shards
from brinell.core.model import Model
from brinell.data.image_set import ImageSet
from brinell.data.selection import in_turn
from brinell.errors import InputError
from brinell.models.features import Tap, only_differences
from brinell.models.isolation import seed_model
from brinell.models.prepare import Prepared
from brinell.ood.features import SCALE_PERCENTILE, Score, fit_detector, neighbours, principal_directions
from brinell.ood.softmax import FROM_LOGITS
from brinell.store.unknown_records import SOFTMAX, SOFTMAX_SCORE

_FROM_FEATURES = ("knn", "rmds", "vim", "scale")
# These bound the memory: 256 MB of features, and 128 MB for a covariance.
_MOST_FITTED, _MOST_VALUES, _WIDEST_COVARIANCE = 50_000, 2**26, 4096

NO_TRAINING = "The features of training images are needed: add --train DATA."
NO_FEATURES = (
    "No linear layer or 1x1 convolution was seen to make this model's scores, so its features are not known: "
    "name the layer that takes them with --features."
)
NO_SCORES = "A label alone shows no confidence, and gives a detector nothing to score."
HIDDEN_FEATURES = "The model's features are hidden from a client, and only what a client sees was used."


@dataclass
class Fitting:
    """Gathers the features of training images. A resumed run gathers them again, to the same result."""

    model: Model
    tap: Tap
    train: ImageSet
    seed: int
    _features: dict[int, Tensor] = field(default_factory=dict)
    """By the first position of their shard."""

    @property
    def width(self) -> int:
        return self.tap.sample.shape[1]

    @cached_property
    def positions(self) -> list[int]:
        """As many as fit in memory, from the classes in turn."""
        order = in_turn([self.train.label(position) for position in range(len(self.train))])
        return sorted(order[: min(_MOST_FITTED, max(_MOST_VALUES // self.width, 1))])

    @cached_property
    def labels(self) -> Tensor:
        return torch.tensor([self.train.label(position) for position in self.positions])

    def gather(self, shard: Batch) -> None:
        if rows := self._rows(shard.ids):
            seed_model(self.model.device, derive_seed(self.seed, "features", shard.ids[0]))
            self._features[shard.ids[0]] = self.tap.read(self.model, shard.images[rows].to(self.model.device))[1]

    def fit(self, names: Sequence[str]) -> dict[str, Score]:
        shaping, passes = self.train.shaping, self.model.passes
        for shard in shards(len(self.train), shaping.channels * math.prod(shaping.size)):
            if shard[0] not in self._features and self._rows(shard):
                self.gather(self.train.batch(shard))
        # The stored tasks on training images have counted these passes already.
        self.model.passes = passes
        features = torch.cat([self._features.pop(start) for start in sorted(self._features)])
        finite = features.isfinite().all(1)
        if not finite.any():
            raise InputError(f"The model's features are NaN on all of {self.train.source.name}: check --train.")
        features, labels = features if finite.all() else features[finite], self.labels[finite.cpu()]
        return {name: fit_detector(name, features, labels, self.tap.head) for name in names}

    @cached_property
    def _wanted(self) -> set[int]:
        return set(self.positions)

    def _rows(self, positions: Sequence[int]) -> list[int]:
        return [row for row, position in enumerate(positions) if position in self._wanted]


@dataclass
class Detectors:
    scores: dict[str, str]
    """Those in use, each with its score in words."""
    left_out: dict[str, str]
    fitting: Fitting | None

    @cached_property
    def fitted(self) -> dict[str, Score]:
        return self.fitting.fit([name for name in self.scores if name in _FROM_FEATURES]) if self.fitting else {}


def line_up(prepared: Prepared, fitting: Fitting | str) -> Detectors:
    """`fitting` may be the reason why there is none."""
    if prepared.model.access == "labels":
        return Detectors({}, dict.fromkeys((SOFTMAX, *FROM_LOGITS, *_FROM_FEATURES), NO_SCORES), None)
    left_out = _unfit_for_outputs(prepared)
    # Near 1, a rounded p says nothing of 1 - p.
    exactly = "each at least 1e-38" if "energy" in left_out else "computed from the logits"
    others = "" if prepared.model.sigmoid_per_class else f", with 1 - p as the sum of the others, {exactly}"
    scores = {
        SOFTMAX: SOFTMAX_SCORE + others,
        "max-logit": "minus the largest logit",
        "energy": "minus the log-sum-exp of the logits",
        "entropy": "the entropy of the softmax, in nats",
    }
    if isinstance(fitting, str):
        return Detectors(_without(scores, left_out), left_out | dict.fromkeys(_FROM_FEATURES, fitting), None)
    scores |= {
        "knn": f"the distance to training neighbour number {neighbours(fitting.labels)}, among features of length 1",
        "rmds": "the squared Mahalanobis distance to the nearest class, minus that to all training features",
        "vim": f"energy plus the scaled length outside the top {principal_directions(fitting.width):,} directions",
        "scale": f"energy, with features scaled by exp(their sum / the sum of the top {100 - SCALE_PERCENTILE}%)",
    }
    left_out |= _unfit_for_features(fitting)
    return Detectors(_without(scores, left_out), left_out, fitting)


def _without(scores: dict[str, str], left_out: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in scores.items() if name not in left_out}


def _unfit_for_outputs(prepared: Prepared) -> dict[str, str]:
    if prepared.model.sigmoid_per_class:
        return {"entropy": "The model has one sigmoid per class, so its probabilities are not one distribution."}
    if not only_differences(prepared.probe_logits):
        return {}
    reason = (
        "Only probabilities are known, or a single logit. The level of the logits is then lost, and a "
        "score made from it would be constant or only repeat softmax."
    )
    return dict.fromkeys(("max-logit", "energy"), reason)


def _unfit_for_features(fitting: Fitting) -> dict[str, str]:
    width, count, reasons = fitting.width, len(fitting.labels), {}
    needed = width + len(fitting.labels.unique())
    if width > _WIDEST_COVARIANCE:
        text = f"The covariance of {width:,} features is too large: name a narrower layer with --features."
        reasons = dict.fromkeys(("rmds", "vim"), text)
    elif count < needed:
        text = f"The covariance of {width:,} features needs {needed:,} training images, and there are {count:,}."
        reasons = dict.fromkeys(("rmds", "vim"), text)
    if (fitting.tap.sample < 0).any():
        reasons["scale"] = "Some features are negative, and this score needs those of a ReLU."
    if fitting.tap.head is None:
        reasons |= dict.fromkeys(("vim", "scale"), "No single linear layer turns these features into the logits.")
    return reasons
