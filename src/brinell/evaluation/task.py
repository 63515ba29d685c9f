"""A piece of work, as it is planned and as it is carried out."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from brinell.core.batch import Batch, shards, to_bytes
from brinell.data.image_set import ImageSet
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.progress import OnShare
from brinell.store.data_record import DataRecord
from brinell.store.natural_records import is_small
from brinell.store.records import Piece

Digests = Mapping[str, Sequence[bytes]]
"""Each image's hash, by the name of its set."""


@dataclass(frozen=True)
class Work:
    """What a stage gets. It adds its rows and details to `piece`."""

    setup: Setup
    dataset: str
    batch: Batch
    digests: Digests
    seed: int
    piece: Piece
    on_progress: OnShare
    so_far: SoFar


@dataclass(frozen=True)
class Task:
    stage: str
    perform: Callable[[Work], None]
    dataset: str
    """A key of Setup.datasets: empty for the test set."""
    shard: int
    positions: Sequence[int]
    """Empty where earlier rounds left nothing to do. It is stored even so, and the count of pieces is fixed."""


def per_shard(setup: Setup, stage: str, perform: Callable[[Work], None], dataset: str = "") -> list[Task]:
    pieces = shards(len(setup.datasets[dataset]), math.prod(setup.record.input))
    return [Task(stage, perform, dataset, shard, positions) for shard, positions in enumerate(pieces)]


def small_images(setup: Setup) -> bool:
    """Passes on larger ones are dear, and the side checks of a run get fewer."""
    return is_small(math.sqrt(math.prod(setup.record.input[1:])))


def png(image: Tensor, side: int = 256) -> bytes:
    picture, file = Image.fromarray(to_bytes(image)), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(file, "PNG")
    return file.getvalue()


def data_record(images: ImageSet, digests: Sequence[bytes], labels: str | None = None) -> DataRecord:
    source = images.source
    return DataRecord(
        source=source.name,
        sha256=images.fingerprint(digests),
        images=len(images),
        available=source.count,
        labels=labels,
    )
