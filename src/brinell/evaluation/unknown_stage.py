"""The model's answers to images as given: the test set, and unknown inputs."""

from brinell.core.margins import predictions
from brinell.evaluation.setup import Setup
from brinell.evaluation.task import Digests, Task, Work, data_record, per_shard
from brinell.ood.softmax import confidence_log_odds
from brinell.store.records import Answer
from brinell.store.unknown_records import UnknownHeader


def unknown_header(setup: Setup, digests: Digests) -> UnknownHeader:
    return UnknownHeader(ood={name: data_record(images, digests[name]) for name, images in setup.ood.items()})


def answer_tasks(setup: Setup) -> list[Task]:
    return [
        task
        for name in ("", *setup.ood)
        for task in per_shard(setup, f"unknown inputs: {name}" if name else "clean", _answer, name)
    ]


def _answer(work: Work) -> None:
    model, images = work.setup.prepared.model, work.setup.datasets[work.dataset]
    logits = model.draw(work.batch.images)
    odds = confidence_log_odds(logits, model.sigmoid_per_class)
    for position, prediction, log_odds in zip(work.batch.ids, predictions(logits).tolist(), odds.tolist(), strict=True):
        name, digest, label = images.name(position), work.digests[work.dataset][position], images.label(position)
        work.piece.rows.append(Answer(work.dataset, position, name, digest, label, prediction, log_odds))
