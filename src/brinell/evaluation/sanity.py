"""Stop a run whose clean accuracy shows that labels or preprocessing are wrong."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special
from torch import Tensor

from brinell.core.batch import Batch
from brinell.core.margins import predictions
from brinell.data.selection import in_turn
from brinell.errors import InputError, some
from brinell.evaluation.setup import Setup

_FIRST_LOOK, _SECOND_LOOK = 32, 256
_LEAST_IMAGES = 20
_SIGNIFICANCE = 0.01
# Of the way from chance to 100%: a model that is shown to be below this is taken to be at chance.
_NEAR_CHANCE = 0.25
_REORDERING_GAIN, _IMAGES_PER_CLASS = 0.3, 5
# Those of ImageNet models, of models for [-1, 1], and of models for 0 to 255.
_USUAL_NORMALISATIONS = (((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), ((0.5,), (0.5,)), ((0,), (0.00392157,)))

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]


class _Looks:
    """The first images of each class in turn, a few at a time."""

    def __init__(self, setup: Setup) -> None:
        test, self._model = setup.test, setup.prepared.model
        order = in_turn([test.label(position) for position in range(len(test))])
        self.starts = range(0, min(_SECOND_LOOK, len(test)), _FIRST_LOOK)
        self.batch = lru_cache(1)(lambda start: test.batch(sorted(order[start : start + _FIRST_LOOK])))
        self.answers = cache(lambda start: self._classify(self.batch(start).images))

    def changes(self, normalisation: Normalisation) -> Iterator[tuple[int, int, int]]:
        """The images mended by it, lost to it, and tried. It ends once it shows no promise."""
        mended = lost = tried = 0
        for start in self.starts:
            batch = self.batch(start)
            right, tried = self.answers(start) == batch.labels, tried + len(batch.ids)
            mended += self._count_right(batch, ~right, normalisation)
            lost += int(right.sum()) - self._count_right(batch, right, normalisation) if mended else 0
            if mended <= lost:
                return
            yield mended, lost, tried

    def _count_right(self, batch: Batch, chosen: Tensor, normalisation: Normalisation) -> int:
        mean, std = (batch.images.new_tensor(values).view(-1, 1, 1) for values in normalisation)
        images = (batch.images[chosen] - mean) / std
        # The model may refuse pixels outside [0, 1], and a grey one refuses three means.
        with suppress(Exception):
            return int((self._classify(images) == batch.labels[chosen]).sum()) if len(images) else 0
        return 0

    def _classify(self, images: Tensor) -> Tensor:
        return predictions(self._model.logits(images.to(self._model.device))).cpu()


def try_some_images(setup: Setup) -> tuple[int, int]:
    """Return the images right and the images tried, looking further where the first few are poor."""
    looks, labels, answers = _Looks(setup), np.empty(0, int), np.empty(0, int)
    for start in looks.starts:
        labels = np.append(labels, looks.batch(start).labels.numpy())
        answers = np.append(answers, looks.answers(start).numpy())
        if (labels == answers).mean() > 0.7 or setup.config.allow_chance:
            break
    right, tried = int((labels == answers).sum()), len(labels)
    if (answers < 0).all() and tried >= _LEAST_IMAGES:
        raise InputError("The model returns NaN for every image: check its weights, --mean and --std.")
    if tried >= _LEAST_IMAGES and not setup.config.allow_chance:
        _refuse_wrong_order(labels, answers, setup.labelling.classes)
        _refuse_unnormalised(looks, setup)
        _refuse_chance(right, tried, setup)
    return right, tried


def _refuse_unnormalised(looks: _Looks, setup: Setup) -> None:
    """Most exported models lack their normalisation. That leaves accuracy well above chance, and below its own."""
    network = setup.network
    if network.mean or network.std or network.eight_bit or network.preprocess or network.service:
        return
    for normalisation in _USUAL_NORMALISATIONS:
        for mended, lost, tried in looks.changes(normalisation):
            # McNemar's exact test, which is made after each look.
            if special.bdtr(lost, mended + lost, 0.5) < _SIGNIFICANCE / len(looks.starts):
                mean, std = (",".join(map(str, values)) for values in normalisation)
                raise InputError(
                    f"The model is right on {mended - lost} more of {tried} clean images when they are normalised: "
                    f"pass its own mean and std, such as --mean {mean} --std {std}, or pass --allow-chance."
                )


def _refuse_chance(right: int, tried: int, setup: Setup) -> None:
    chance = 1 / setup.prepared.model.class_count
    beats_chance = special.bdtrc(right - 1, tried, chance) < _SIGNIFICANCE
    near_chance = special.bdtr(right, tried, chance + _NEAR_CHANCE * (1 - chance)) < _SIGNIFICANCE
    # One lucky hit among a thousand classes beats chance, and still shows a wrong set-up.
    if near_chance and (not beats_chance or right / tried < chance + 0.02):
        raise InputError(
            f"The model is right on {right} of {tried} clean images, which is chance level (labels were "
            f"{setup.labelling.origin}): check --classes, --mean, --std and --size, or pass --allow-chance."
        )


def _refuse_wrong_order(labels: NDArray[np.int64], answers: NDArray[np.int64], classes: tuple[str, ...]) -> None:
    """A partly wrong class order leaves accuracy above chance, but another order fits far better."""
    known, rows = np.unique(labels, return_inverse=True)
    given, columns = np.unique(answers, return_inverse=True)
    if len(known) < 2 or len(labels) < _IMAGES_PER_CLASS * len(known) or given[0] < 0:
        return
    confusion = np.zeros((len(known), len(given)), int)
    np.add.at(confusion, (rows, columns), 1)
    matched = optimize.linear_sum_assignment(confusion, maximize=True)
    right, best = int((labels == answers).sum()), int(confusion[matched].sum())
    if best - right >= _REORDERING_GAIN * len(labels) and best >= 0.7 * len(labels):
        pairs = zip(known[matched[0]], given[matched[1]], strict=True)
        moves = [f"{classes[label]!r} as output {output}" for label, output in pairs if label != output]
        raise InputError(
            f"The model is right on {right} of {len(labels)} clean images, but would be on {best} with "
            f"{some(moves, 3)}: list the classes in its order with --classes FILE, or pass --allow-chance."
        )
