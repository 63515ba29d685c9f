"""Training images, read once into an unnamed file: any number can then be shuffled in little memory."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import torch
from torch import Tensor

from brinell.core.batch import derive_seed, shards, to_eight_bit
from brinell.data.image_set import ImageSet
from brinell.errors import InputError
from brinell.progress import OnProgress
from brinell.training.leaks import TestImages, content_digest
from brinell.training.records import ImageCounts

_LEAST_IMAGES = 10
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 1000


class Shelf:
    """Images at the model's input size: a byte a value where that loses nothing, else four."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...]) -> None:
        self._file, self.shape = file, shape
        self._ends, self.labels = [0], list[int]()

    def add(self, images: Tensor, labels: Tensor) -> None:
        exact = (to_eight_bit(images) == images).flatten(1).all(1).tolist()
        levels = (images * 255).round_().byte()
        for fits, small, large in zip(exact, levels.numpy(), images.numpy(), strict=True):
            self._ends.append(self._ends[-1] + self._file.write((small if fits else large).tobytes()))
        self.labels += labels.tolist()

    def take(self, rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        images, white = np.empty((len(rows), np.prod(self.shape)), np.float32), np.ones((len(rows), 1), np.float32)
        for place, row in enumerate(places := rows.tolist()):
            self._file.seek(self._ends[row])
            content = self._file.read(self._ends[row + 1] - self._ends[row])
            eight_bit = len(content) == images.shape[1]
            images[place] = np.frombuffer(content, np.uint8 if eight_bit else np.float32)
            white[place] = 255 if eight_bit else 1
        labels = torch.tensor([self.labels[row] for row in places], device=device)
        return torch.from_numpy(images / white).view(-1, *self.shape).to(device), labels


@dataclass(frozen=True)
class TrainingImages:
    shelf: Shelf
    trained: Tensor
    held_out: Tensor
    """Rows of the shelf, in a random order."""
    counts: ImageCounts

    def held_out_batches(
        self, size: int, device: torch.device, most: int | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        return (self.shelf.take(rows, device) for rows in self.held_out[:most].split(size))


def shelve(given: ImageSet, tests: TestImages, file: IO[bytes], seed: int, on_progress: OnProgress) -> TrainingImages:
    shelf, digests = Shelf(file, (given.shaping.channels, *given.shaping.size)), list[bytes]()
    for positions in shards(len(given), int(np.prod(shelf.shape))):
        batch = given.batch(positions)
        contents = [*map(content_digest, batch.images)]
        kept = ~tests.find(given, batch, contents)
        shelf.add(batch.images[kept], batch.labels[kept])
        digests += [digest for digest, keep in zip(contents, kept.tolist(), strict=True) if keep]
        on_progress("reading training images", positions.stop, len(given))
    dropped = len(given) - len(digests)
    trained, held_out = _split(digests, seed, dropped)
    sha256 = hashlib.sha256(b"".join(digests) + repr(shelf.labels).encode()).hexdigest()
    counts = ImageCounts(sha256=sha256, trained=len(trained), held_out=len(held_out), dropped=dropped)
    return TrainingImages(shelf, trained, held_out, counts)


def _split(digests: list[bytes], seed: int, dropped: int) -> tuple[Tensor, Tensor]:
    """By content, so that an image that is listed twice is not on both sides."""
    distinct = [*{digest: row for row, digest in enumerate(digests)}.values()]
    if len(distinct) < _LEAST_IMAGES:
        why = f" once {dropped:,} test images are left out" if dropped else ""
        raise InputError(
            f"TRAIN has {len(distinct)} different images{why}: give at least {_LEAST_IMAGES} that are not test images."
        )
    order = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(derive_seed(seed, "held out")))
    held_out = torch.tensor(distinct)[order[: min(int(_HELD_OUT_SHARE * len(distinct)), _MOST_HELD_OUT)]]
    withheld = {digests[row] for row in held_out.tolist()}
    return torch.tensor([row for row, digest in enumerate(digests) if digest not in withheld]), held_out
