"""Many linear functions of one node's values, one to a row.

A function of one neuron of a convolution reads only a patch of each earlier map. While that patch is
smaller than the map, only the patch is kept.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from brinell.certification.layers import Convolution, Shape, Sliding

# A patch costs about twice as much per value as a whole map.
_LARGEST_PATCH_SHARE = 0.4


def fast_layout(values: Tensor) -> Tensor:
    """Maps are kept with their channels last, where convolutions need no copy."""
    return values.contiguous(memory_format=torch.channels_last) if values.ndim == 4 and values.stride(1) > 1 else values


def flat(values: Tensor) -> Tensor:
    """In the order of that layout."""
    return (values.permute(0, 2, 3, 1) if values.ndim == 4 else values).reshape(len(values), -1)


def unflat(values: Tensor, shape: Shape) -> Tensor:
    if len(shape) != 3:
        return values.view(len(values), *shape)
    return values.view(len(values), *shape[1:], shape[0]).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class Rows:
    values: Tensor
    shape: Shape
    """Of the node."""
    corners: Tensor | None = None
    """The row and column at which each patch starts, which may be outside the map. None for whole maps."""

    @classmethod
    def picking(cls, places: Tensor, sign: int, shape: Shape) -> "Rows":
        """Each row is one neuron times a sign. The places count as `flat` does."""
        width = shape[0] if len(shape) == 3 else math.prod(shape)
        values = places.new_zeros(len(places), width, dtype=torch.float32).scatter_(1, places[:, None] % width, sign)
        if len(shape) != 3:
            return cls(unflat(values, shape), shape)
        corners = torch.stack([places // width // shape[2], places // width % shape[2]], 1)
        return cls(values[:, :, None, None], shape, corners)._unless_large()

    def holding(self, values: Tensor) -> "Rows":
        return replace(self, values=values)

    @cached_property
    def _places(self) -> Tensor:
        """Where on the map each place of each patch lies. One past the end stands for all that is outside."""
        assert self.corners is not None
        down, across = (
            self.corners[:, axis, None] + torch.arange(side, device=self.corners.device)
            for axis, side in enumerate(self.values.shape[2:])
        )
        height, width = self.shape[1:]
        inside = ((down >= 0) & (down < height))[:, :, None] & ((across >= 0) & (across < width))[:, None]
        return (down[:, :, None] * width + across[:, None]).where(inside, height * width)

    def beneath(self, per_neuron: Tensor) -> Tensor:
        """Values of the node's shape, laid out like the rows. They are 0 outside the map."""
        if self.corners is None:
            return per_neuron
        table = functional.pad(per_neuron.expand(1, *self.shape).flatten(2)[0].T, (0, 0, 0, 1)).contiguous()
        return table.index_select(0, self._places.flatten()).view(*self._places.shape, -1).permute(0, 3, 1, 2)

    def whole(self) -> "Rows":
        if self.corners is None:
            return self
        count, channels, area = len(self.values), self.shape[0], math.prod(self.shape[1:])
        table = self.values.new_zeros(count, area + 1, channels)
        table[torch.arange(count, device=table.device)[:, None, None], self._places] = self.values.permute(0, 2, 3, 1)
        return Rows(table[:, :-1].unflatten(1, self.shape[1:]).permute(0, 3, 1, 2), self.shape)

    def __add__(self, other: "Rows") -> "Rows":
        if self.corners is not None and other.corners is not None:
            for outer, inner in ((self, other), (other, self)):
                if (padding := outer._margin_around(inner)) is not None:
                    return outer.holding(outer.values + functional.pad(inner.values, padding))
        return Rows(self.whole().values + other.whole().values, self.shape)

    def _margin_around(self, inner: "Rows") -> list[int] | None:
        assert self.corners is not None
        assert inner.corners is not None
        offsets = inner.corners - self.corners
        top, left = offsets[0].tolist()
        height, width = (self.values.shape[axis] - inner.values.shape[axis] for axis in (2, 3))
        padding = [left, width - left, top, height - top]
        return padding if min(padding) >= 0 and bool((offsets == offsets[0]).all()) else None

    def before_convolution(self, layer: Convolution, shape: Shape) -> "Rows":
        """Of patches. The same functions, of the convolution's input."""
        # What lies on a later layer's zero padding is no output of this one.
        inside = (self._places < math.prod(self.shape[1:]))[:, None]
        return Rows(layer.spread(self.values * inside), shape, self._corners_before(layer.sliding))._unless_large()

    def sent_to(self, places: Tensor, shape: Shape, sliding: Sliding | None) -> "Rows":
        """Move each coefficient to a flat place of a pooling layer's input. Those outside the map must be 0."""
        count = len(self.values)
        if self.corners is None or sliding is None:
            values = self.values.new_zeros(count, math.prod(shape))
            values = values.index_add(1, places.flatten(), self.whole().values.reshape(count, -1))
            return Rows(fast_layout(values.view(count, *shape)), shape)
        corners = self._corners_before(sliding)
        height, width = ((self.values.shape[2 + a] - 1) * sliding.stride[a] + sliding.span[a] for a in (0, 1))
        on_map = places.view(1, *self.shape) % math.prod(shape[1:])
        local = self.beneath(on_map // shape[2] * width + on_map % shape[2])
        local = (local - (corners[:, 0] * width + corners[:, 1]).view(-1, 1, 1, 1)).clamp(0, height * width - 1)
        values = self.values.new_zeros(count, shape[0], height * width)
        values.scatter_add_(2, local.flatten(2), self.values.flatten(2))
        return Rows(fast_layout(values.view(count, -1, height, width)), shape, corners)._unless_large()

    def _corners_before(self, sliding: Sliding) -> Tensor:
        assert self.corners is not None
        return self.corners * self.corners.new_tensor(sliding.stride) - self.corners.new_tensor(sliding.padding)

    def _unless_large(self) -> "Rows":
        return self.whole() if self.values[0].numel() > _LARGEST_PATCH_SHARE * math.prod(self.shape) else self

    def dot(self, values: Tensor, per_neuron: Tensor) -> Tensor:
        """For each row of `values`, which are laid out like these: the sum of its products with `per_neuron`."""
        if self.corners is None:
            return flat(values) @ flat(per_neuron)[0]
        return (values * self.beneath(per_neuron)).sum((1, 2, 3))
