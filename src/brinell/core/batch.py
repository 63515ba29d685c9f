"""Images on their way to the model, and the shards that they travel in."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from brinell.errors import InputError

_RANGE_ROUNDING = 1e-4
_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Batch:
    ids: list[int]
    """Positions in the test set."""
    images: Tensor
    """NCHW, in [0, 1], at the model's input size."""
    labels: Tensor


def as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    try:
        return torch.from_numpy(np.array(values))
    except (TypeError, ValueError):
        raise InputError(f"Cannot read a {type(values).__name__} as numbers: pass a tensor or an array.") from None


def as_images(images: Any) -> Tensor:
    """Check a batch of images from the caller."""
    images = as_tensor(images)
    if images.ndim != 4 or not images.numel():
        raise InputError(f"The images have shape {tuple(images.shape)}: pass one or more as (N, C, H, W).")
    return unit_range(images)


def as_labels(labels: Any, count: int, what: str = "labels") -> Tensor:
    labels = as_tensor(labels).cpu()
    if labels.numel() != count:
        raise InputError(
            f"The {what} have shape {tuple(labels.shape)}: give one class number for each of {count} images."
        )
    if labels.is_floating_point() and (labels != labels.round()).any():
        raise InputError(f"Some {what} are not whole numbers: give each image's class number.")
    return torch.reshape(labels, (count,)).long()


def unit_range(images: Tensor) -> Tensor:
    """Return images as floats in [0, 1], or refuse them with the likely cause."""
    if images.dtype == torch.uint8:
        return images.div(255)
    if not images.is_floating_point():
        raise InputError(f"Images of type {images.dtype} are not supported: pass uint8, or floats in [0, 1].")
    low, high = (float(bound) for bound in images.aminmax())
    if not math.isfinite(high - low):
        raise InputError("The images hold NaN or infinite values: pass pixels in [0, 1].")
    if low < -_RANGE_ROUNDING or high > 1 + _RANGE_ROUNDING:
        fix = (
            "they look normalised, so pass them in [0, 1] and give the mean and std to the model"
            if low < -_RANGE_ROUNDING
            else "divide them by 255 if they are 8-bit values, or pass them as uint8"
        )
        raise InputError(f"The images range from {low:.3g} to {high:.3g}, outside [0, 1]: {fix}.")
    return images.to(torch.promote_types(images.dtype, torch.float32)).clamp(0, 1)


def to_eight_bit(images: Tensor) -> Tensor:
    """Round to the values that an 8-bit file can hold."""
    return (images * 255).round_() / 255


def to_grey(images: Tensor) -> Tensor:
    """Of colour images."""
    return (images * images.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)


def to_bytes(image: Tensor) -> NDArray[np.uint8]:
    """One CHW image as Pillow wants it: HWC, or HW if grey."""
    return (image * 255).round().byte().permute(1, 2, 0).squeeze(2).contiguous().cpu().numpy()


def shards(count: int, values_per_image: int) -> list[range]:
    """Split positions evenly. Only the data decides, so that results do not depend on the machine."""
    largest = min(max(8_000_000 // values_per_image, 8), 500)
    pieces = -(-count // largest)
    return [range(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


def derive_seed(seed: int, *purpose: object) -> int:
    """A seed for one piece of work that does not depend on what ran before it."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:7])
