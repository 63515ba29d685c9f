"""Keep test images, and the cases made from them, out of training."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from brinell.core.batch import Batch, shards, to_bytes
from brinell.data.image_set import ImageSet
from brinell.data.selection import choose, open_source
from brinell.data.shaping import Shaping
from brinell.errors import InputError
from brinell.ood.copies import Thumbnails, near_copies
from brinell.progress import OnProgress
from brinell.store.case_files import pixel_hash
from brinell.store.case_records import CASE_STAGE, CaseNotes
from brinell.store.library import MANIFEST_NAME
from brinell.store.run import Run


def content_digest(image: Tensor) -> bytes:
    """The same for a picture file and an array of its pixels, and what a run stores for the array."""
    return hashlib.sha256(image.contiguous().numpy().data).digest()


@dataclass
class TestImages:
    on_progress: OnProgress
    stored: set[bytes] = field(default_factory=set)
    """The digests of an earlier run's images, as they were given."""
    contents: set[bytes] = field(default_factory=set)
    thumbnails: list[Thumbnails] = field(default_factory=list)
    """Set by set: an image that is in two would pass for its own near neighbour."""
    cases: set[str] = field(default_factory=set)
    out_of_reach: list[str] = field(default_factory=list)
    """The names of a run's sets of which only the digests are left."""

    def add(self, test: ImageSet) -> None:
        parts, (height, width) = [], test.shaping.size
        for positions in shards(len(test), test.shaping.channels * height * width):
            images = test.batch(positions).images
            self.contents.update(map(content_digest, images))
            parts.append(Thumbnails.of(images))
            self.on_progress("reading test images", positions.stop, len(test))
        self.thumbnails.append(Thumbnails.joined(parts))

    def add_run(self, run: Run, shaping: Shaping, encoding: str) -> None:
        """A run holds no images, so they are read again from where it read them."""
        data, digests = run.header.data, {*run.clean.digests}
        self.stored |= digests
        for piece in run.pieces:
            if piece.stage == CASE_STAGE:
                self.cases.update(file.stem for file in Path(CaseNotes(**piece.details).library).glob("*/*.png"))
        with ExitStack() as stack:
            try:
                source = open_source(data.source, stack, labelled=True, limit=None, encoding=encoding)
                indices = choose(source, data.images if data.images < data.available else None)
                there = ImageSet(source, indices, replace(shaping, resize_pictures=True, resize_arrays=True))
                found = {each: index for each, index in zip(there.digests(), indices, strict=True) if each in digests}
            except InputError:
                found = {}
            if found:
                self.add(replace(there, indices=sorted(found.values())))
        if len(found) < len(digests):
            self.out_of_reach.append(data.source)

    def find(self, given: ImageSet, batch: Batch, contents: Sequence[bytes]) -> Tensor:
        """Which images of the batch are test images, cases, or copies that were saved again, resized or changed."""
        found = torch.tensor([digest in self.contents or digest in self.stored for digest in contents])
        if self.stored:
            as_given = replace(given, indices=[given.indices[position] for position in batch.ids]).digests()
            found |= torch.tensor([digest in self.stored for digest in as_given])
        if self.cases or given.source.files:
            # A case's file is named after its pixels, so it gives itself away outside its library too.
            named = zip(map(given.name, batch.ids), map(pixel_hash, map(to_bytes, batch.images)), strict=True)
            found |= torch.tensor([id_ in self.cases or id_ in name for name, id_ in named])
        for theirs in self.thumbnails:
            found[[row for row, *_ in near_copies(Thumbnails.of(batch.images), theirs)]] = True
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
