"""The model's answers to images as given, the detectors' scores on them, and the work on training images."""

import math

from torch import Tensor

from brinell.core.margins import predictions
from brinell.evaluation.detectors import Fitting
from brinell.evaluation.setup import Setup
from brinell.evaluation.task import Digests, Task, Work, data_record, per_shard, png
from brinell.evaluation.unknown_sets import TRAINING
from brinell.ood.softmax import FROM_LOGITS, confidence_log_odds
from brinell.store import unknown_records as records
from brinell.store.records import Answer, Blob, Measure
from brinell.store.unknown_records import SHOWN, FeatureRecord, UnknownHeader

_PICTURE_SIDE = 128


def unknown_header(setup: Setup, digests: Digests) -> UnknownHeader:
    detectors, fitting = setup.detectors, _fitting(setup)
    return UnknownHeader(
        ood={name: data_record(images, digests[name]) for name, images in setup.ood.items()},
        ood_generated=bool(setup.ood) and not setup.config.ood,
        features=_feature_record(fitting) if fitting else None,
        train=data_record(setup.copies.train, digests[TRAINING]) if setup.copies else None,
        reject=setup.config.reject,
    ).model_copy(update={"detectors": detectors.scores, "detectors_left_out": detectors.left_out} if detectors else {})


def _feature_record(fitting: Fitting) -> FeatureRecord:
    return FeatureRecord(layer=fitting.tap.layer, width=fitting.width, fitted_on=len(fitting.labels))


def answer_tasks(setup: Setup) -> list[Task]:
    training = per_shard(setup, "training images", _training, TRAINING) if setup.copies else []
    return training + [
        task
        for name in ("", *setup.ood)
        for task in per_shard(setup, f"unknown inputs: {name}" if name else "clean", _answer, name)
    ]


def only_answers(task: Task) -> bool:
    return task.perform in (_answer, _training)


def reads_other_images(setup: Setup, task: Task) -> bool:
    """The search for copies reads the test set, and fitted detectors hold the features of the training set."""
    return task.perform is _training or (task.perform is _answer and _fitting(setup) is not None)


def _fitting(setup: Setup) -> Fitting | None:
    return setup.detectors.fitting if setup.detectors else None


def _answer(work: Work) -> None:
    model, images = work.setup.prepared.model, work.setup.datasets[work.dataset]
    logits, features = _logits_and_features(work)
    scored = model.access != "labels"
    odds = confidence_log_odds(logits, model.sigmoid_per_class) if scored else logits.new_full((len(logits),), math.nan)
    for position, prediction, log_odds in zip(work.batch.ids, predictions(logits).tolist(), odds.tolist(), strict=True):
        name, digest, label = images.name(position), work.digests[work.dataset][position], images.label(position)
        work.piece.rows.append(Answer(work.dataset, position, name, digest, label, prediction, log_odds))
    if detectors := work.setup.detectors:
        scores = {name: score(logits) for name, score in FROM_LOGITS.items() if name in detectors.scores}
        scores |= {} if features is None else {name: score(features) for name, score in detectors.fitted.items()}
        for detector, values in scores.items():
            name = records.score_name(detector, work.dataset)
            work.piece.rows += [Measure(name, *each) for each in zip(work.batch.ids, values.tolist(), strict=True)]
    if work.dataset and scored:
        # The run's most confident mistakes are among those of its shards.
        for row in odds.nan_to_num(-math.inf).argsort(descending=True, stable=True)[:SHOWN].tolist():
            picture = png(work.batch.images[row], _PICTURE_SIDE)
            work.piece.rows.append(Blob(records.pictures_name(work.dataset), work.batch.ids[row], picture))


def _logits_and_features(work: Work) -> tuple[Tensor, Tensor | None]:
    model, images, fitting = work.setup.prepared.model, work.batch.images, _fitting(work.setup)
    if fitting and fitting.tap.harmless:
        return fitting.tap.read(model, images)
    return model.draw(images), fitting.tap.read(model, images)[1] if fitting else None


def _training(work: Work) -> None:
    search, shard = work.setup.copies, work.batch
    assert search is not None
    if fitting := _fitting(work.setup):
        fitting.gather(shard)
    if copies := search.find(shard, work.digests[""], work.digests[TRAINING]):
        work.piece.rows.append(Blob(records.COPIES, shard.ids[0], records.COPY_LIST.dump_json(copies)))
    # Exact copies need no second look.
    near = sorted((copy for copy in copies if not copy.exact), key=lambda copy: copy.difference)[:SHOWN]
    for copy in sorted(near, key=lambda copy: copy.test):
        original, (test,) = shard.images[shard.ids.index(copy.training)], search.test.batch([copy.test]).images
        work.piece.rows.append(Blob(records.TRAINING_PICTURE, copy.training, png(original, _PICTURE_SIDE)))
        work.piece.rows.append(Blob(records.COPIED_PICTURE, copy.test, png(test, _PICTURE_SIDE)))
