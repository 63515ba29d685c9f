"""What must run in front of a graph that `harden` wrote, and what must not. It is noted in the file's metadata."""

import itertools
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Self

import numpy as np
import onnx
from PIL import Image
from pydantic import BaseModel, ValidationError

from brinell.config.model import ModelOptions, Side
from brinell.errors import InputError
from brinell.models.network import Network

_KEY = "brinell.front"
_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)


class Crop(BaseModel):
    """Bring a photo to cover `box`, and cut `size` out of its middle. Both are height and width."""

    box: tuple[Side, Side]
    size: tuple[Side, Side]
    stretch: bool
    resample: Image.Resampling

    @classmethod
    def like(cls, fit: Callable[[Image.Image], Image.Image], size: tuple[int, int]) -> Self:
        """Each hub describes its resizing in its own way, so it is read off a picture."""
        height, width = size
        blots = np.random.default_rng(0).integers(256, size=(24, 48, 3), dtype=np.uint8)
        picture = Image.fromarray(blots).resize((4 * height, 2 * height))
        wanted = np.asarray(fit(picture), np.int16)
        boxes = ((side, side * width // height) for side in range(height, height * 3 // 2))
        choices = itertools.product(boxes, (False, True), _FILTERS)
        crops = (cls(box=box, size=size, stretch=stretch, resample=resample) for box, stretch, resample in choices)
        return min(crops, key=lambda crop: np.abs(np.asarray(crop(picture)) - wanted).sum())

    def __call__(self, picture: Image.Image) -> Image.Image:
        scale = max(Fraction(self.box[0], picture.height), Fraction(self.box[1], picture.width))
        height, width = self.box if self.stretch else (int(scale * picture.height), int(scale * picture.width))
        top, left = round((height - self.size[0]) / 2), round((width - self.size[1]) / 2)
        return picture.resize((width, height), self.resample).crop((left, top, left + self.size[1], top + self.size[0]))


class Front(BaseModel):
    normalised: bool = False
    """Whether the graph itself applies a mean and a std."""
    preprocess: str | None = None
    """Only its name: the file holds no code."""
    crop: Crop | None = None
    class_ids: tuple[str, ...] | None = None

    @classmethod
    def of(cls, graph: onnx.ModelProto) -> Self:
        return cls.among(notes_of(graph))

    @classmethod
    def among(cls, notes: dict[str, str]) -> Self:
        try:
            return cls.model_validate_json(notes.get(_KEY, "{}"))
        except ValidationError:
            raise InputError(f"The ONNX file's note {_KEY} is damaged: write the file again.") from None

    def note_in(self, graph: onnx.ModelProto) -> None:
        onnx.helper.set_model_props(graph, notes_of(graph) | {_KEY: self.model_dump_json()})


def notes_of(graph: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}


def with_front(network: Network, file: Path, options: ModelOptions) -> Network:
    """Refuse options that would make it another model than the one that was trained."""
    front = Front.among(network.notes)
    if front.normalised and (options.mean or options.std):
        raise InputError(f"{file} normalises its images itself: leave out --mean and --std.")
    if front.preprocess and options.preprocess is None:
        raise InputError(f"{file} was trained behind {front.preprocess}, which it does not hold: add --preprocess.")
    if crop := front.crop:
        network.fit = crop
        network.fit_text = f"{crop.resample.name.lower()} resize to {crop.box[0]}x{crop.box[1]}, center crop"
    network.class_ids = front.class_ids
    return network
