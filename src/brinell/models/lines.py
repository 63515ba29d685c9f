"""Guess how a tensor without a graph follows from one with: a layout, a size, and a line per channel."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]
Move = Callable[[Tensor], Tensor]

_CHANNEL_COUNTS = (1, 3, 4)
_LEAST_CORRELATION = 0.3
# The usual ImageNet recipe keeps the middle 224 of 256 pixels.
_CROP_SHARE = 0.875


@dataclass(frozen=True)
class Line:
    arrange: Move
    """Brings the source to NCHW, at the target's size and with its channels."""
    channels_last: bool
    slope: Tensor
    offset: Tensor
    correlation: float

    def __call__(self, source: Tensor, like: Tensor) -> Tensor:
        values = self.arrange(source.float()) * self.slope + self.offset
        return (values.permute(0, 2, 3, 1) if self.channels_last else values).reshape(like.shape).to(like)


@torch.no_grad()
def fit_line(source: Tensor, target: Tensor) -> Line | None:
    """The line that explains the target best; None if none explains it at all."""
    source, target = source.float().nan_to_num(0, 0, 0), target.to(source.device).float().nan_to_num(0, 0, 0)
    lines = [_fit(source, *arrangement) for arrangement in _arrangements(source, target)]
    best = max(lines, key=lambda line: line.correlation, default=None)
    return best if best and best.correlation >= _LEAST_CORRELATION else None


def regression(source: Tensor, target: Tensor, axes: tuple[int, ...] | None = None) -> tuple[Tensor, Tensor]:
    """The least-squares slope and offset; a slope of 0 for a constant source."""
    x_mean, y_mean = source.mean(axes, keepdim=True), target.mean(axes, keepdim=True)
    x, y = source - x_mean, target - y_mean
    slope = ((x * y).sum(axes, keepdim=True) / x.square().sum(axes, keepdim=True)).nan_to_num(0, 0, 0)
    return slope, y_mean - slope * x_mean


def _fit(source: Tensor, arrange: Move, target: Tensor, channels_last: bool) -> Line:
    values = arrange(source)
    slope, offset = regression(values, target, (0, 2, 3))
    explained = slope.flatten().abs() * values.std((0, 2, 3), correction=0) / target.std((0, 2, 3), correction=0)
    return Line(arrange, channels_last, slope, offset, float(explained.nan_to_num(0, 0, 0).mean()))


def _arrangements(source: Tensor, target: Tensor) -> Iterator[tuple[Move, Tensor, bool]]:
    """Each way to lay the source over the target, with the target as NCHW. The plainest come first."""
    pictures = _as_pictures(source)
    if pictures is not None and target.ndim > 1 and len(target) == len(pictures):
        size = pictures.shape[2], pictures.shape[3]
        for reading, channels_last in _readings(target, size):
            wanted = reading.shape[2], reading.shape[3]
            for moves in itertools.product(_recolourings(pictures.shape[1], reading.shape[1]), _resizes(size, wanted)):
                yield partial(_arranged, *moves), reading, channels_last
    if source.numel() == target.numel() > 1:
        yield _as_column, _as_column(target), False


def _arranged(recolour: Move, resize: Move, source: Tensor) -> Tensor:
    pictures = _as_pictures(source)
    assert pictures is not None
    return resize(recolour(pictures))


def _as_column(values: Tensor) -> Tensor:
    return values.reshape(-1, 1, 1, 1)


def _as_pictures(values: Tensor) -> Tensor | None:
    values = values[None] if values.ndim == 3 else values
    if values.ndim != 4 or not {values.shape[1], values.shape[3]} & {*_CHANNEL_COUNTS}:
        return None
    return values if values.shape[1] in _CHANNEL_COUNTS else values.permute(0, 3, 1, 2)


def _readings(target: Tensor, size: Size) -> Iterator[tuple[Tensor, bool]]:
    """A flattened batch may hold pictures of the source's size or square ones, in either order."""
    if target.ndim == 4:
        if target.shape[1] in _CHANNEL_COUNTS:
            yield target, False
        if target.shape[3] in _CHANNEL_COUNTS:
            yield target.permute(0, 3, 1, 2), True
        return
    count = target[0].numel()
    for channels in _CHANNEL_COUNTS:
        side = math.isqrt(count // channels)
        for height, width in dict.fromkeys([size, (side, side)]):
            if channels * height * width == count:
                yield target.reshape(-1, channels, height, width), False
                yield target.reshape(-1, height, width, channels).permute(0, 3, 1, 2), True


def _recolourings(given: int, wanted: int) -> list[Move]:
    def grey(pictures: Tensor) -> Tensor:
        return pictures.mean(1, keepdim=True).expand(-1, wanted, -1, -1)

    return [_same, partial(torch.flip, dims=[1]), grey] if given == wanted > 1 else [grey]


def _resizes(given: Size, wanted: Size) -> list[Move]:
    if given == wanted:
        return [_same, partial(torch.flip, dims=[3])]
    larger = round(wanted[0] / _CROP_SHARE), round(wanted[1] / _CROP_SHARE)
    return [partial(_resize_and_crop, size, wanted) for size in (wanted, given, larger)]


def _same(pictures: Tensor) -> Tensor:
    return pictures


def _resize_and_crop(size: Size, wanted: Size, pictures: Tensor) -> Tensor:
    """Where the pictures come out smaller than wanted, they are padded instead."""
    pictures = functional.interpolate(pictures, size, mode="bilinear", antialias=True)
    rows, columns = wanted[0] - size[0], wanted[1] - size[1]
    left, top = int(columns / 2), int(rows / 2)
    return functional.pad(pictures, (left, columns - left, top, rows - top))
