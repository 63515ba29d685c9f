"""The chosen images of a source, shaped for the model."""

import hashlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from brinell.core.batch import Batch
from brinell.core.margins import NO_ANSWER
from brinell.data.pictures import DamagedImagesError
from brinell.data.shaping import Shaping
from brinell.data.source import Item, Source
from brinell.errors import printable


@dataclass(frozen=True)
class ImageSet:
    source: Source
    indices: list[int]
    """Ascending indices into the source. An image's position in this list is its id."""
    shaping: Shaping
    labels: list[int] | None = None
    """By source index; None for unknown inputs."""

    def __len__(self) -> int:
        return len(self.indices)

    def name(self, position: int) -> str:
        index = self.indices[position]
        return printable(self.source.files[index]) if self.source.files else f"#{index}"

    def label(self, position: int) -> int:
        return NO_ANSWER if self.labels is None else self.labels[self.indices[position]]

    def batch(self, positions: Sequence[int]) -> Batch:
        images = torch.empty(len(positions), self.shaping.channels, *self.shaping.size)
        try:
            for row, item in enumerate(self._items(positions)):
                images[row] = self.shaping.apply(item.image)
        except DamagedImagesError:
            # One message names them all, also those outside this batch.
            deque(self.digests(), maxlen=0)
            raise
        return Batch(list(positions), images, torch.tensor([self.label(position) for position in positions]))

    def digests(self) -> Iterator[bytes]:
        """Read every image once, so that a bad one is found before the long work."""
        return (item.digest for item in self._items(range(len(self))))

    def fingerprint(self, digests: Sequence[bytes]) -> str:
        labels = repr([self.label(position) for position in range(len(self))])
        return hashlib.sha256(b"".join(digests) + labels.encode()).hexdigest()

    def _items(self, positions: Sequence[int]) -> Iterator[Item]:
        items = self.source.read([self.indices[position] for position in positions])
        for row, item in enumerate(items):
            self.shaping.check(item.image, f"Image {self.name(positions[row])} of {self.source.name}")
            yield item
