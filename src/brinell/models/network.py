"""What a loader knows about a model before it has been run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image
from torch import Tensor

from brinell.models.layers import Layers
from brinell.models.preprocess import Preprocess

if TYPE_CHECKING:
    from brinell.models.served.service import Service

RawForward = Callable[[Tensor], Any]


@dataclass
class Network:
    name: str
    forward: RawForward
    """Takes normalised NCHW floats; returns whatever the model returns."""
    device: torch.device
    copies: list[RawForward] | None = None
    """Converted copies that may give gradients, the fastest first. None for torch code."""
    no_copy_reason: str = ""
    source: list[bytes] = field(default_factory=list)
    """What identifies the model besides its torch weights."""
    size: tuple[int, int] | None = None
    channels: int | None = None
    fit: Callable[[Image.Image], Image.Image] | None = None
    """The model's own way of bringing a photo to its size."""
    fit_text: str = ""
    preprocess: Preprocess | None = None
    """Runs on [0, 1] images, before `mean` and `std`."""
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    classes: tuple[str, ...] | None = None
    class_ids: tuple[str, ...] | None = None
    """Other names for the same classes, such as WordNet ids."""
    notes: dict[str, str] = field(default_factory=dict)
    """An ONNX file's metadata."""
    stripped: str | None = None
    """The last operator, if the loader took it off: Softmax, LogSoftmax or Sigmoid."""
    eight_bit: bool = False
    quantised: bool = False
    layers: Layers | None = None
    """How to look inside a graph. None for torch code."""
    service: "Service | None" = None
    """Only for a model behind a URL."""
