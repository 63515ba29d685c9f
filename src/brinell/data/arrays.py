"""Arrays, tensors and torch datasets."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from brinell.core.batch import as_labels, as_tensor, unit_range
from brinell.data.pictures import plain
from brinell.data.source import Item, Source
from brinell.errors import InputError


def as_item(image: Any) -> Item:
    """Read one image: a picture, or an array that is HW, HWC or CHW."""
    if isinstance(image, Image.Image):
        picture = plain(image)
        return Item(hashlib.sha256(picture.tobytes()).digest(), picture)
    pixels = as_tensor(image).cpu()
    pixels = pixels[None] if pixels.ndim == 2 else pixels
    first, last = (pixels.ndim == 3 and pixels.shape[axis] in (1, 3) for axis in (0, -1))
    if not (first or last) or not pixels.numel():
        raise InputError(
            f"An image has shape {tuple(pixels.shape)}: pass height x width x channels, with 1 or 3 channels."
        )
    if last and not (first and (isinstance(image, Tensor) or np.ndim(image) == 2)):
        pixels = pixels.permute(2, 0, 1)
    pixels = unit_range(pixels).float().contiguous()
    return Item(hashlib.sha256(pixels.numpy().data).digest(), pixels)


def open_arrays(images: Any, labels: Any) -> Source:
    return Source(
        "arrays",
        len(images),
        lambda indices: (as_item(images[index]) for index in indices),
        None if labels is None else label_list(labels, len(images)),
    )


def label_list(labels: Any, count: int) -> list[int | str]:
    if not isinstance(labels, Tensor) and (text := np.asarray(labels)).dtype.kind in "USO" and text.size == count:
        return list(text.reshape(-1).astype(str).tolist())
    return list(as_labels(labels, count).tolist())


def open_dataset(dataset: Any, labelled: bool, limit: int | None) -> Source:
    """A map-style dataset of (image, label)."""

    def read(indices: Sequence[int]) -> Iterator[Item]:
        for index in indices:
            entry = _entry(dataset, index)
            yield as_item(entry[0] if isinstance(entry, tuple | list) else entry)

    labels = _dataset_labels(dataset, limit) if labelled else None
    return Source(type(dataset).__name__, len(dataset), read, labels, classes=getattr(dataset, "classes", None))


def _entry(dataset: Any, index: int) -> Any:
    """A run reads an image several times, and a random crop or flip must give the same one each time."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002 - the dataset may use it
    try:
        for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed(index)
        return dataset[index]
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        torch.set_rng_state(states[2])


def _dataset_labels(dataset: Any, limit: int | None) -> list[int | str]:
    """Reading a label costs an image, so stop at the limit once the order is seen to be mixed."""
    labels: list[int | str] = []
    changes, seen = 0, set()
    for index in range(len(dataset)):
        entry = _entry(dataset, index)
        if not isinstance(entry, tuple | list) or len(entry) < 2:
            raise InputError(f"Item {index} of the dataset is a {type(entry).__name__}: return (image, label).")
        labels += label_list(entry[1], 1)
        changes += labels[-1] in seen and labels[-1] != labels[-2]
        seen.add(labels[-1])
        if limit and changes and len(labels) >= limit:
            break
    return labels
