"""Bring an image to the model's input shape."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from brinell.core.batch import to_bytes
from brinell.errors import InputError

_MOST_ELONGATED = 1000


def shape_of(image: Image.Image | Tensor) -> tuple[int, int, int]:
    if isinstance(image, Image.Image):
        return len(image.getbands()), image.height, image.width
    return image.shape[0], image.shape[1], image.shape[2]


@dataclass(frozen=True)
class Shaping:
    channels: int
    size: tuple[int, int]
    fit: Callable[[Image.Image], Image.Image] | None
    """The model's own resize and crop. Without one, images are stretched."""
    resize_pictures: bool
    resize_arrays: bool
    """Arrays of another shape are more often the wrong file than photos to be resized."""

    def check(self, image: Image.Image | Tensor, name: str) -> None:
        shape, wanted = shape_of(image), (self.channels, *self.size)
        if isinstance(image, Image.Image):
            fits = self.resize_pictures or shape[1:] == self.size
        else:
            fits = self.resize_arrays or shape == wanted
        # A model's own resize sets the shorter side, and keeps the proportions.
        if self.fit and max(shape[1:]) > _MOST_ELONGATED * min(shape[1:]):
            raise InputError(
                f"{name} is {_describe(shape)}, too long a strip for the model's resize: crop or remove it."
            )
        if not fits:
            raise InputError(
                f"{name} is {_describe(shape)} but the model is run on {_describe(wanted)}: "
                "check that this is the right data, or pass --size HEIGHTxWIDTH to have it converted."
            )

    def apply(self, image: Image.Image | Tensor) -> Tensor:
        if isinstance(image, Tensor):
            if image.shape == (self.channels, *self.size):
                return image
            if image.shape[0] == self.channels and not self.fit:
                return functional.interpolate(image[None], self.size, mode="bilinear", antialias=True)[0].clamp(0, 1)
            image = Image.fromarray(to_bytes(image))
        mode = "L" if self.channels == 1 else "RGB"
        picture = image if image.mode == mode else image.convert(mode)
        picture = self.fit(picture) if self.fit else picture.resize(self.size[::-1], Image.Resampling.BILINEAR)
        return torch.tensor(np.atleast_3d(np.asarray(picture))).permute(2, 0, 1) / 255


def _describe(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}x{shape[2]} {'grey' if shape[0] == 1 else 'colour'}"
