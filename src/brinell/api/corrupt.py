"""brinell.corrupt"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from brinell.core.batch import as_images
from brinell.corruptions.choice import find_kind
from brinell.corruptions.presets import SEVERITIES
from brinell.corruptions.recipe import apply
from brinell.errors import InputError
from brinell.models.factory import import_name

_Number = TypeVar("_Number", int, float)


def corrupt(
    images: Any, kind: Any, strength: float | None = None, *, severity: int | None = None, seed: int = 0
) -> Tensor:
    """Return NCHW images in [0, 1] with a natural perturbation, at a strength in its own unit or a severity of 1 to 5.

    `kind` is a name, a function of (images, strength), "file.py:function", or a chain such as "tilt+glare+jpeg".
    """
    _, corruption = find_kind(kind, import_name)
    images = images.detach() if _plainly_valid(images) else as_images(images)
    if images.shape[1] not in (1, 3):
        raise InputError(f"The images have shape {tuple(images.shape)}: pass (N, C, H, W) with 1 or 3 channels.")
    if (strength is None) == (severity is None):
        raise InputError(f"Give either a strength ({corruption.unit}) or a severity from 1 to 5.")
    side, seed = min(images.shape[2:]), _number(seed, "seed", int)
    if severity is None:
        return apply(corruption.at(_number(strength, "strength", float), side), images, seed)
    if severity not in SEVERITIES:
        raise InputError(f"The severity cannot be {severity!r}: give 1, 2, 3, 4 or 5, or a strength instead.")
    return apply(corruption.at_severity(int(severity), side), images, seed)


def _plainly_valid(images: Any) -> bool:
    """The full check copies the images, which takes longer than the quickest kinds do."""
    if not (isinstance(images, Tensor) and images.dtype == torch.float32 and images.ndim == 4 and images.numel()):
        return False
    low, high = images.detach().aminmax()
    return bool(low >= 0 and high <= 1)


def _number(given: Any, what: str, kind: Callable[[Any], _Number]) -> _Number:
    try:
        return kind(given)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The {what} cannot be {given!r}: give one number.") from None
