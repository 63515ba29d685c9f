"""The chosen images of a source, shaped for the model."""

import hashlib
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from brinell.core.batch import Batch
from brinell.core.margins import NO_ANSWER
from brinell.data.pictures import DamagedImagesError
from brinell.data.shaping import Shaping
from brinell.data.source import Item, Source
from brinell.errors import printable

_LARGE_PHOTO_PIXELS = 1_000_000
_MOST_KEPT_BYTES = 2**28


@dataclass(frozen=True)
class ImageSet:
    source: Source
    indices: list[int]
    """Ascending indices into the source. An image's position in this list is its id."""
    shaping: Shaping
    labels: list[int] | None = None
    """By source index; None for unknown inputs."""
    _shrunk: dict[int, tuple[bytes, Tensor]] = field(default_factory=dict, init=False, repr=False, compare=False)
    """The digests and shaped bytes of large photos, which are slow to decode and are read in every round."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shrunk": {}}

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
        kept = [self._shrunk.get(position) for position in positions]
        fresh = iter(self.source.read([self.indices[at] for at, held in zip(positions, kept, strict=True) if not held]))
        for position, held in zip(positions, kept, strict=True):
            yield Item(held[0], held[1] / 255) if held else self._admit(position, next(fresh))

    def _admit(self, position: int, item: Item) -> Item:
        self.shaping.check(item.image, f"Image {self.name(position)} of {self.source.name}")
        large = isinstance(item.image, Image.Image) and math.prod(item.image.size) > _LARGE_PHOTO_PIXELS
        if not large or len(self._shrunk) * self.shaping.channels * math.prod(self.shaping.size) >= _MOST_KEPT_BYTES:
            return item
        pixels = self.shaping.apply(item.image)
        self._shrunk[position] = item.digest, (pixels * 255).round().byte()
        return Item(item.digest, pixels)
