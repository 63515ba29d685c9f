"""The images that a run reads besides its test set: unknown inputs, and training images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from brinell.core.batch import Batch, derive_seed, to_eight_bit
from brinell.data.arrays import as_item
from brinell.data.image_set import ImageSet
from brinell.data.source import Item, Source
from brinell.ood.copies import Thumbnails, near_copies
from brinell.ood.generated import GENERATORS, shuffled_patches
from brinell.store.unknown_records import Copy

TRAINING = "\0training"
"""The training set's name among a run's sets, which no unknown set has."""

_MOST_GENERATED = 200
_READ_AT_ONCE = 32


def generated_sets(test: ImageSet, seed: int) -> dict[str, ImageSet]:
    """As large as the test set, up to a point. Each image has a seed of its own."""
    count, shape = min(len(test), _MOST_GENERATED), (test.shaping.channels, *test.shaping.size)

    def read(name: str, make: Callable[[Tensor, torch.Generator], Tensor], indices: Sequence[int]) -> Iterator[Item]:
        for index in indices:
            # The others use only its shape, and reading a photo takes longer than they do.
            like = (
                test.batch([index * len(test) // count]).images[0] if make is shuffled_patches else torch.empty(shape)
            )
            yield as_item(to_eight_bit(make(like, torch.Generator().manual_seed(derive_seed(seed, name, index)))))

    return {
        name: ImageSet(Source(name, count, partial(read, name, make), None), list(range(count)), test.shaping)
        for name, make in GENERATORS.items()
    }


@dataclass
class CopySearch:
    """Looks for the test images in one shard of the training set after another."""

    test: ImageSet
    train: ImageSet

    @cached_property
    def _thumbnails(self) -> Thumbnails:
        positions = range(len(self.test))
        parts = (positions[start : start + _READ_AT_ONCE] for start in positions[::_READ_AT_ONCE])
        return Thumbnails.joined([Thumbnails.of(self.test.batch(part).images) for part in parts])

    def find(self, shard: Batch, test_digests: Sequence[bytes], train_digests: Sequence[bytes]) -> list[Copy]:
        """At most one for each test image."""
        ours, theirs = self._thumbnails, Thumbnails.of(shard.images.cpu())
        found = {
            position: (row, torch.equal(ours.grey[position], theirs.grey[row]), difference)
            for position, row, difference in near_copies(ours, theirs)
        }
        rows = {train_digests[position]: row for row, position in enumerate(shard.ids)}
        found |= {position: (rows[same], True, 0.0) for position, same in enumerate(test_digests) if same in rows}
        return [
            Copy(
                test=position,
                training=shard.ids[row],
                training_name=self.train.name(shard.ids[row]),
                exact=exact,
                difference=0 if exact else round(difference, 4),
            )
            for position, (row, exact, difference) in sorted(found.items())
        ]
