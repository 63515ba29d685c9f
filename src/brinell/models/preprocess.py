"""A function of the user's that runs in front of the model, and that gradients pass straight through."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from brinell.core.batch import as_tensor
from brinell.core.model import Forward
from brinell.errors import InputError, first_line
from brinell.models.blockers import straight_through
from brinell.models.factory import import_name

_RANGE_ROUNDING = 1e-4


@dataclass(frozen=True)
class Preprocess:
    name: str
    function: Callable[[Tensor], Any]
    source: bytes = b""
    """What identifies a function from a file. Any other can only be known by its answers."""

    def __call__(self, images: Tensor) -> Tensor:
        try:
            with torch.no_grad():
                result = self.function(images.detach().clone(memory_format=torch.contiguous_format))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise self._fault(f"failed ({type(error).__name__}: {first_line(error)})") from error
        return straight_through(self._checked(result, images), images)

    def before(self, forward: Forward) -> Forward:
        return lambda images: forward(self(images))

    def _checked(self, result: Any, images: Tensor) -> Tensor:
        if not isinstance(result, Tensor | np.ndarray) or (
            isinstance(result, np.ndarray) and result.dtype.kind not in "fiub"
        ):
            raise self._fault(f"returned a {type(result).__name__}")
        values = as_tensor(result).to(images)
        if values.shape != images.shape:
            raise self._fault(f"turned shape {tuple(images.shape)} into {tuple(values.shape)}")
        low, high = (float(bound) for bound in values.aminmax())
        if not (low >= -_RANGE_ROUNDING and high <= 1 + _RANGE_ROUNDING):
            raise self._fault(f"returned values from {low:.3g} to {high:.3g}")
        return values.clamp(0, 1)

    def _fault(self, what: str) -> InputError:
        return InputError(
            f"The preprocessing function {self.name} {what}: "
            "it must take a tensor of (N, C, H, W) images in [0, 1], and return the same shape and range."
        )


def load_preprocess(given: Callable[..., Any] | str, device: torch.device) -> Preprocess:
    if not isinstance(given, str):
        return Preprocess(getattr(given, "__name__", type(given).__name__), _ready(given, device))
    path, _, name = given.rpartition(":")
    if not path.endswith(".py"):
        raise InputError(f"--preprocess cannot be {given!r}: give file.py:function.")
    file = Path(path)
    function = import_name(file, name)
    if not callable(function):
        raise InputError(f"{given} is a {type(function).__name__}: name a function that takes and returns images.")
    return Preprocess(f"{file.name}:{name}", _ready(function, device), file.read_bytes() + name.encode())


def _ready(function: Callable[..., Any], device: torch.device) -> Callable[[Tensor], Any]:
    """A module is copied, so that the caller's keeps its mode and its device."""
    return copy.deepcopy(function).eval().to(device) if isinstance(function, nn.Module) else function
