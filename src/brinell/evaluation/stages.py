"""The stages of one shard. Each turns a batch into rows for the store."""

import dataclasses
import io
import math
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from brinell.attacks.engine import run_engine
from brinell.attacks.refine import eight_bit_distances
from brinell.core.batch import Batch, to_bytes
from brinell.core.goal import Goal
from brinell.core.margins import predictions
from brinell.core.norms import NORMS
from brinell.core.search import Search
from brinell.corruptions.catalogue import CORRUPTIONS
from brinell.data.image_set import ImageSet
from brinell.evaluation.header import sweeps
from brinell.evaluation.setup import Setup
from brinell.ood.softmax import confidence_log_odds
from brinell.progress import OnShare
from brinell.store.records import EXAMPLES, Answer, Attacked, Corrupted, Picture, Piece

_SEARCH_SHARE = 0.8
_LARGEST_PICTURE = (256, 256)


def answer(setup: Setup, batch: Batch, images: ImageSet, dataset: str, digests: Sequence[bytes], piece: Piece) -> None:
    logits = setup.prepared.model.logits(batch.images)
    odds = confidence_log_odds(logits, setup.prepared.sigmoid_per_class)
    answers = zip(batch.ids, predictions(logits).tolist(), odds.tolist(), strict=True)
    for position, prediction, log_odds in answers:
        name, label = images.name(position), images.label(position)
        piece.rows.append(Answer(dataset, position, name, digests[position], label, prediction, log_odds))


def attack(setup: Setup, batch: Batch, seed: int, piece: Piece, on_progress: OnShare) -> None:
    config = setup.config
    goal = Goal.untargeted(batch.labels, setup.prepared.model.class_count)
    search = Search(setup.prepared.model, batch.images, goal, NORMS[config.norm], config.eps, seed)
    piece.details = dataclasses.asdict(
        run_engine(search, lambda share: on_progress(share * _SEARCH_SHARE), distances=True)
    )
    as_files = eight_bit_distances(search)
    distances = search.distance.tolist()
    piece.rows += map(Attacked, batch.ids, distances, as_files.tolist(), search.prediction.tolist())
    # The run's easiest and hardest images are among those of its shards.
    broken = sorted((row for row, found in enumerate(distances) if 0 < found < math.inf), key=distances.__getitem__)
    for row in sorted({*broken[:EXAMPLES], *broken[-EXAMPLES:]}):
        clean, attacked = search.images[row], search.adversarial[row]
        difference = 0.5 + (attacked - clean) / (2 * distances[row])
        piece.rows.append(Picture(batch.ids[row], _png(clean), _png(attacked), _png(difference.clamp(0, 1))))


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


def _png(image: Tensor) -> bytes:
    picture, file = Image.fromarray(to_bytes(image)), io.BytesIO()
    picture.thumbnail(_LARGEST_PICTURE)
    picture.save(file, "PNG")
    return file.getvalue()
