"""The stages that only ask the model. Each turns a batch into rows for the store."""

from collections.abc import Sequence

import torch

from brinell.core.batch import Batch
from brinell.core.margins import predictions
from brinell.corruptions.catalogue import CORRUPTIONS
from brinell.data.image_set import ImageSet
from brinell.evaluation.header import sweeps
from brinell.evaluation.setup import Setup
from brinell.ood.softmax import confidence_log_odds
from brinell.progress import OnShare
from brinell.store.records import Answer, Corrupted, Piece


def answer(setup: Setup, batch: Batch, images: ImageSet, dataset: str, digests: Sequence[bytes], piece: Piece) -> None:
    logits = setup.prepared.model.draw(batch.images)
    odds = confidence_log_odds(logits, setup.prepared.model.sigmoid_per_class)
    answers = zip(batch.ids, predictions(logits).tolist(), odds.tolist(), strict=True)
    for position, prediction, log_odds in answers:
        name, label = images.name(position), images.label(position)
        piece.rows.append(Answer(dataset, position, name, digests[position], label, prediction, log_odds))


def sweep(setup: Setup, batch: Batch, seed: int, piece: Piece, on_progress: OnShare) -> None:
    model, planned = setup.prepared.model, sweeps(setup)
    done, total = 0, sum(len(record.strengths) for record in planned.values())
    for kind, record in planned.items():
        columns = []
        for strength in record.strengths:
            columns.append(model.classify(CORRUPTIONS[kind].apply(batch.images, strength, seed)))
            on_progress((done := done + 1) / total)
        table = torch.stack(columns, 1).cpu().numpy().astype("<i4")
        piece.rows += [Corrupted(kind, position, row.tobytes()) for position, row in zip(batch.ids, table, strict=True)]
