"""Stop a run whose clean accuracy shows that labels or preprocessing are wrong."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from brinell.core.batch import Batch
from brinell.core.margins import predictions
from brinell.core.model import Model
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
_NORMALISED_LOOK = 64


def try_some_images(setup: Setup) -> tuple[int, int]:
    """Return the images right and the images tried, looking further where the first few are poor."""
    test, model = setup.test, setup.prepared.model
    order = in_turn([test.label(position) for position in range(len(test))])
    labels, answers = np.empty(0, int), np.empty(0, int)
    positions: list[int] = []
    for start in range(0, min(_SECOND_LOOK, len(test)), _FIRST_LOOK):
        batch = test.batch(sorted(order[start : start + _FIRST_LOOK]))
        positions += batch.ids
        labels = np.append(labels, batch.labels.numpy())
        answers = np.append(answers, predictions(model.logits(batch.images.to(model.device))).cpu().numpy())
        if (labels == answers).mean() > 0.7 or setup.config.allow_chance:
            break
    right, tried = int((labels == answers).sum()), len(labels)
    if (answers < 0).all() and tried >= _LEAST_IMAGES:
        raise InputError("The model returns NaN for every image: check its weights, --mean and --std.")
    if tried >= _LEAST_IMAGES and not setup.config.allow_chance:
        _refuse_wrong_order(labels, answers, setup.labelling.classes)
        _refuse_unnormalised(positions[:_NORMALISED_LOOK], (labels == answers)[:_NORMALISED_LOOK], setup)
        _refuse_chance(right, tried, setup)
    return right, tried


def _refuse_unnormalised(positions: list[int], right: NDArray[np.bool_], setup: Setup) -> None:
    """Most exported models lack their normalisation. That leaves accuracy well above chance, and far below its own."""
    network = setup.network
    given = network.mean or network.std or network.eight_bit or network.preprocess
    if given or network.service or not _is_gain(int((~right).sum()), 0):
        return
    batch = setup.test.batch(positions)
    for mean, std in _USUAL_NORMALISATIONS:
        if gain := _gain_when_normalised(batch, right, mean, std, setup.prepared.model):
            flags = f"--mean {','.join(map(str, mean))} --std {','.join(map(str, std))}"
            raise InputError(
                f"The model is right on {right.sum()} of {len(right)} clean images, but on {right.sum() + gain} "
                f"when they are normalised: pass its own mean and std, such as {flags}, or pass --allow-chance."
            )


def _gain_when_normalised(
    batch: Batch, right: NDArray[np.bool_], mean: tuple[float, ...], std: tuple[float, ...], model: Model
) -> int:
    """In images; 0 unless it is significant. The wrong ones go first, as they mostly settle it."""
    shift, scale = (batch.images.new_tensor(values).view(-1, 1, 1) for values in (mean, std))

    def count_right(chosen: NDArray[np.bool_]) -> int:
        images = ((batch.images[chosen] - shift) / scale).to(model.device)
        return int((predictions(model.logits(images)).cpu() == batch.labels[chosen]).sum()) if len(images) else 0

    # The model may refuse pixels outside [0, 1], and a grey one refuses three means.
    with suppress(Exception):
        if _is_gain(mended := count_right(~right), 0):
            lost = int(right.sum()) - count_right(right)
            return mended - lost if _is_gain(mended, lost) else 0
    return 0


def _is_gain(mended: int, lost: int) -> bool:
    """McNemar's exact test."""
    return bool(special.bdtr(lost, mended + lost, 0.5) < _SIGNIFICANCE)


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
