"""A first convolution with a stride of 2, rewritten so that its gradient takes half the time on a CPU.

Three channels fill little of a vector register. Each 2x2 block of pixels becomes twelve channels, at a stride of 1.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_MOST_CHANNELS = 4


def is_stem(images: Tensor, stride: Any, padding: Any, dilation: Any, groups: int) -> bool:
    plain = stride in ((2, 2), [2, 2]) and dilation in ((1, 1), [1, 1]) and groups == 1
    return plain and isinstance(padding, Sequence) and images.ndim == 4 and images.shape[1] <= _MOST_CHANNELS


def unstrided(images: Tensor, weight: Tensor, bias: Tensor | None, padding: Sequence[int]) -> Tensor:
    margins, to_even = [], []
    for side, kernel, before in zip(images.shape[:1:-1], weight.shape[:1:-1], padding[::-1], strict=True):
        covered = (side + 2 * before - kernel) // 2 * 2 + kernel + kernel % 2
        margins += [before, covered - side - before]
        to_even += [0, kernel % 2]
    return torch.conv2d(_in_blocks(images, margins), _in_blocks(weight, to_even), bias)


def _in_blocks(values: Tensor, margins: list[int]) -> Tensor:
    return functional.pixel_unshuffle(functional.pad(values, margins), 2).contiguous(memory_format=torch.channels_last)
