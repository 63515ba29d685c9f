"""Keep test images, and the cases made from them, out of training."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from brinell.core.batch import Batch, shards
from brinell.data.image_set import ImageSet
from brinell.errors import InputError
from brinell.ood.copies import Thumbnails, near_copies
from brinell.progress import OnProgress
from brinell.store.library import MANIFEST_NAME


def content_digest(image: Tensor) -> bytes:
    """The same for a picture file and an array of its pixels, and what a run stores for the array."""
    return hashlib.sha256(image.contiguous().numpy().data).digest()


@dataclass(frozen=True)
class TestImages:
    stored: frozenset[bytes]
    """The digests of an earlier run's images, which is all that is left of them."""
    contents: frozenset[bytes] = frozenset()
    thumbnails: Thumbnails | None = None

    @classmethod
    def of(cls, stored: Iterable[bytes], test: ImageSet | None, on_progress: OnProgress) -> Self:
        if test is None:
            return cls(frozenset(stored))
        contents, parts = set[bytes](), []
        height, width = test.shaping.size
        for positions in shards(len(test), test.shaping.channels * height * width):
            images = test.batch(positions).images
            contents.update(map(content_digest, images))
            parts.append(Thumbnails.of(images))
            on_progress("reading test images", positions.stop, len(test))
        return cls(frozenset(stored), frozenset(contents), Thumbnails.joined(parts))

    def find(self, given: ImageSet, batch: Batch, contents: Sequence[bytes]) -> Tensor:
        """Which images of the batch are test images, or copies that were saved again, resized or slightly changed."""
        found = torch.tensor([digest in self.contents or digest in self.stored for digest in contents])
        if self.stored:
            as_given = replace(given, indices=[given.indices[position] for position in batch.ids]).digests()
            found |= torch.tensor([digest in self.stored for digest in as_given])
        if self.thumbnails:
            found[[row for row, *_ in near_copies(Thumbnails.of(batch.images), self.thumbnails)]] = True
        return found


def refuse_cases(train: Any, files: Iterable[str] = ()) -> None:
    """`files` are those that a folder or a manifest lists."""
    if not isinstance(train, str | Path):
        return
    path = Path(train)
    base = path if path.is_dir() else path.parent
    folders = map(Path.resolve, {base, *((base / file).parent for file in files)})
    for folder in sorted({above for each in folders for above in (each, *each.parents)}):
        if (folder / MANIFEST_NAME).is_file():
            raise InputError(
                f"{folder} is a case library, whose cases are made from test images: "
                "train on other images, and learn from the findings with --from RUN."
            )
