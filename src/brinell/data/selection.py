"""Open the DATA argument, and choose which of its images to test."""

import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, RandomSampler, SequentialSampler, Subset, SubsetRandomSampler

from brinell.data.arrays import open_arrays, open_dataset
from brinell.data.folders import open_folder
from brinell.data.manifests import open_manifest
from brinell.data.npz import open_npz
from brinell.data.source import Source
from brinell.errors import InputError

_FORMS = "a folder with a subfolder per class, a .csv or .tsv of file and label, or an .npz"


def open_source(data: Any, stack: ExitStack, *, labelled: bool, limit: int | None, encoding: str = "utf-8") -> Source:
    data = _sampled(data) if isinstance(data, DataLoader) else data
    if isinstance(data, IterableDataset):
        raise InputError("An IterableDataset cannot be read twice: pass a dataset with __getitem__, or arrays.")
    if isinstance(data, str | Path):
        source = _open_path(Path(data), labelled, stack, encoding)
    elif isinstance(data, tuple | list) and len(data) == 2 and _is_stack(data[0]):
        source = open_arrays(data[0], data[1] if labelled else None)
    elif hasattr(data, "shape"):
        source = open_arrays(data, None)
    elif hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, dict):
        source = open_dataset(data, labelled, limit)
    else:
        raise InputError(f"A {type(data).__name__} is not data: pass (images, labels), a dataset, or {_FORMS}.")
    if not source.count:
        raise InputError(f"{source.name} holds no images: give at least one.")
    if labelled and source.labels is None:
        raise InputError("The images have no labels: pass the data as (images, labels).")
    return source


def _sampled(loader: DataLoader[Any]) -> Any:
    """The images that a loader would give, in a fixed order."""
    sampler = getattr(loader.batch_sampler or loader, "sampler", None)
    if isinstance(sampler, SubsetRandomSampler):
        return Subset(loader.dataset, sorted(sampler.indices))
    whole = isinstance(sampler, SequentialSampler | RandomSampler) and len(sampler) == len(loader.dataset)  # type: ignore[arg-type]
    if not (whole or isinstance(loader.dataset, IterableDataset)):
        raise InputError("Cannot tell which images this DataLoader samples: pass a torch Subset of the ones to test.")
    return loader.dataset


def _is_stack(value: Any) -> bool:
    """Tell (images, labels) from a dataset of two items."""
    return getattr(value, "ndim", 0) >= 3 or (
        isinstance(value, list) and not any(isinstance(item, int | str) for item in value)
    )


def _open_path(path: Path, labelled: bool, stack: ExitStack, encoding: str) -> Source:
    if path.is_dir():
        return open_folder(path, labelled)
    if not path.exists():
        raise InputError(f"The data {path} does not exist: check the path.")
    if path.suffix.lower() == ".npz":
        return open_npz(path, labelled, stack)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return open_manifest(path, labelled, encoding)
    raise InputError(f"Cannot tell what kind of data {path} is: give {_FORMS}.")


def choose(source: Source, limit: int | None) -> list[int]:
    """The first `limit` images, or the classes in turn where the data is grouped by class."""
    labels = source.labels
    if limit is None or limit >= source.count:
        return list(range(source.count))
    if labels is not None and (source.by_folder or _first_would_miss_classes(labels, limit)):
        return sorted(in_turn(labels)[:limit])
    return list(range(limit))


def _first_would_miss_classes(labels: Sequence[object], limit: int) -> bool:
    runs = sum(1 for _ in itertools.groupby(labels))
    return len(set(labels[:limit])) < len(set(labels)) == runs


def in_turn(labels: Sequence[object]) -> list[int]:
    """Positions ordered as the first of each class, then the second of each, and so on."""
    seen: Counter[object] = Counter()
    turns = []
    for label in labels:
        turns.append(seen[label])
        seen[label] += 1
    return sorted(range(len(labels)), key=turns.__getitem__)
