"""The few kinds of layer that every supported network is made of. Values have the images on axis 0."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

Shape = tuple[int, ...]
"""Of one image's values."""

# BatchNorm's factor takes a sum, a root, a quotient and a product, and may then be folded into a weight.
_ROUNDINGS_OF_A_FACTOR = 8


class Sliding(NamedTuple):
    """How a window moves over a map: each field is (down, across)."""

    span: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]


class Linear(ABC):
    """A linear map. Only `Shift` adds a constant."""

    mixes: ClassVar[bool] = True
    """Whether an output can depend on several inputs, or several outputs on one."""

    @abstractmethod
    def __call__(self, *values: Tensor) -> Tensor: ...

    @abstractmethod
    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        """Rewrite linear functions of the output as functions of each input."""

    @property
    def absolute(self) -> Self:
        """The same map with the sign taken off each weight."""
        return self

    @property
    def roundings(self) -> tuple[int, int]:
        """The most roundings behind one value: of the map itself, and of its transpose."""
        return 0, 0


@dataclass
class Weighted(Linear):
    weight: Tensor

    @cached_property
    def absolute(self) -> Self:
        return replace(self, weight=self.weight.abs())

    @cached_property
    def squared(self) -> Self:
        return replace(self, weight=self.weight.square())


@dataclass
class Convolution(Weighted):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int

    def __call__(self, *values: Tensor) -> Tensor:
        return functional.conv2d(values[0], self.weight, None, self.stride, self.padding, self.dilation, self.groups)

    @property
    def sliding(self) -> Sliding:
        span = tuple((side - 1) * gap + 1 for side, gap in zip(self.weight.shape[2:], self.dilation, strict=True))
        return Sliding(span, tuple(self.stride), tuple(self.padding))

    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        (top, left), (height, width) = self.padding, shapes[0][1:]
        if max(self.stride) == 1:
            return [
                functional.conv_transpose2d(rows, self.weight, None, 1, self.padding, 0, self.groups, self.dilation)
            ]
        spread = self.spread(rows)
        # A stride may leave the last inputs unread.
        unread = max(left + width - spread.shape[3], 0), max(top + height - spread.shape[2], 0)
        spread = functional.pad(spread, (0, unread[0], 0, unread[1])) if any(unread) else spread
        return [spread[:, :, top : top + height, left : left + width]]

    def spread(self, rows: Tensor) -> Tensor:
        """The transpose, onto every input that the windows cover, padding included."""
        if self._by_phase is None:
            return functional.conv_transpose2d(rows, self.weight, None, self.stride, 0, 0, self.groups, self.dilation)
        phases: Tensor = (
            functional.conv_transpose2d(rows, self._by_phase).permute(0, 2, 3, 1).unflatten(3, (*self.stride, -1))
        )
        height, width = ((rows.shape[2 + a] - 1) * self.stride[a] + self.weight.shape[2 + a] for a in (0, 1))
        return phases.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)[:, :, :height, :width]

    @cached_property
    def _by_phase(self) -> Tensor | None:
        """A transpose with a stride is several times faster as one without, with a channel for each phase."""
        if self.groups > 1 or max(self.dilation) > 1 or max(self.stride) == 1:
            return None
        (height, width), (down, across) = self.weight.shape[2:], self.stride
        padded = functional.pad(self.weight, (0, -width % across, 0, -height % down))
        split: Tensor = padded.unflatten(3, (-1, across)).unflatten(2, (-1, down))
        return split.permute(0, 3, 5, 1, 2, 4).flatten(1, 3).contiguous(memory_format=torch.channels_last)

    def most_terms(self, present: Tensor) -> int:
        """The most of these inputs that one output reads."""
        counts, ones = present.sum(1, keepdim=True).float(), torch.ones_like(self.weight[:1, :1], dtype=torch.float32)
        most = functional.conv2d(counts, ones, None, self.stride, self.padding, self.dilation).max()
        return min(round(float(most)), self.roundings[0])

    @property
    def roundings(self) -> tuple[int, int]:
        return self.weight[0].numel(), self.weight[:, 0].numel() // self.groups


@dataclass
class Dense(Weighted):
    """The weight has a row for each input."""

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0] @ self.weight

    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        return [rows @ self.weight.T]

    def most_terms(self, present: Tensor) -> int:
        return int(present.sum(1).max())

    @property
    def roundings(self) -> tuple[int, int]:
        return self.weight.shape[0], self.weight.shape[1]


@dataclass
class Scale(Weighted):
    mixes = False

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0] * self.weight

    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        return [rows * self.weight]

    @property
    def roundings(self) -> tuple[int, int]:
        return _ROUNDINGS_OF_A_FACTOR, _ROUNDINGS_OF_A_FACTOR


@dataclass
class Shift(Linear):
    """The identity, to which the walkers add `bias`."""

    bias: Tensor
    mixes = False

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0]

    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        return [rows]

    @property
    def roundings(self) -> tuple[int, int]:
        return 2, 0


class Sum(Linear):
    def __call__(self, *values: Tensor) -> Tensor:
        return values[0] + values[1]

    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        return [rows, rows]

    @property
    def roundings(self) -> tuple[int, int]:
        return 1, 0


@dataclass
class Join(Linear):
    """The values of its inputs, one after another, in a new shape. Of one input it is a reshape."""

    shape: Shape
    mixes = False

    def __call__(self, *values: Tensor) -> Tensor:
        flat = [part.reshape(len(part), -1) for part in values]
        return (flat[0] if len(flat) == 1 else torch.cat(flat, 1)).reshape(len(flat[0]), *self.shape)

    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        parts = rows.reshape(len(rows), -1).split([math.prod(shape) for shape in shapes], 1)
        return [part.reshape(len(rows), *shape) for part, shape in zip(parts, shapes, strict=True)]


@dataclass
class Gather(Linear):
    """Each output copies the input at its `index`, counted from 1, or is 0 where that is 0."""

    index: Tensor

    def __call__(self, *values: Tensor) -> Tensor:
        return functional.pad(values[0].reshape(len(values[0]), -1), (1, 0))[:, self.index]

    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        summed = rows.new_zeros(len(rows), 1 + math.prod(shapes[0]))
        summed.index_add_(1, self.index.flatten(), rows.reshape(len(rows), -1))
        return [summed[:, 1:].reshape(len(rows), *shapes[0])]

    @cached_property
    def copies(self) -> int:
        """The most outputs that copy one input."""
        return int(self.index.flatten().bincount(minlength=2)[1:].max())

    @property
    def roundings(self) -> tuple[int, int]:
        return 0, self.copies


@dataclass
class Average(Linear):
    """Any linear function whose weights are not negative, such as pooling."""

    function: Callable[[Tensor], Tensor]
    terms: int
    """No output has more inputs than this, and no input more outputs."""

    def __call__(self, *values: Tensor) -> Tensor:
        return self.function(values[0])

    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        return list(torch.func.vjp(self.function, rows.new_zeros(len(rows), *shapes[0]))[1](rows))

    @property
    def roundings(self) -> tuple[int, int]:
        return self.terms + 2, self.terms + 2


class Relu:
    def __call__(self, values: Tensor) -> Tensor:
        return values.relu()


@dataclass
class Maximum:
    function: Callable[[Tensor], Tensor]
    windows: Tensor
    """For each output, the flat places of its inputs, filled up with -1."""
    sliding: Sliding | None = None

    def __call__(self, values: Tensor) -> Tensor:
        return self.function(values)

    @cached_property
    def most_shared(self) -> int:
        """The most windows that hold one input."""
        return int(self.windows[self.windows >= 0].bincount().max())


Layer = Linear | Relu | Maximum


def evaluate(layer: Layer, values: Sequence[Tensor]) -> Tensor:
    return values[0] + layer.bias if isinstance(layer, Shift) else layer(*values)
