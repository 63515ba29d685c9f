"""brinell.corrupt"""

from typing import Any

from torch import Tensor

from brinell.core.batch import as_images
from brinell.corruptions.catalogue import CORRUPTIONS
from brinell.errors import InputError


def corrupt(images: Any, kind: str, strength: float, *, seed: int = 0) -> Tensor:
    """Return NCHW images in [0, 1] with a natural perturbation, at a strength in its own unit."""
    if kind not in CORRUPTIONS:
        raise InputError(f"There is no corruption {kind!r}: use one of {', '.join(CORRUPTIONS)}.")
    images = as_images(images)
    if images.shape[1] not in (1, 3):
        raise InputError(f"The images have shape {tuple(images.shape)}: pass (N, C, H, W) with 1 or 3 channels.")
    return CORRUPTIONS[kind].apply(images, float(strength), seed)
