"""What every kind of data set has in common."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor


@dataclass(frozen=True)
class Item:
    digest: bytes
    """SHA-256 of the image as it was given, before any resizing."""
    image: Image.Image | Tensor
    """A picture, or CHW floats in [0, 1]."""


@dataclass(frozen=True)
class Source:
    name: str
    count: int
    read: Callable[[Sequence[int]], Iterable[Item]]
    """Takes ascending indices."""
    labels: Sequence[int | str] | None
    """Output indices, or text that has yet to be matched to the model's classes. May stop at the limit."""
    files: Sequence[str] | None = None
    by_folder: bool = False
    classes: Sequence[str] | None = None
    """What the data set itself calls its label numbers."""
    notes: tuple[str, ...] = ()
