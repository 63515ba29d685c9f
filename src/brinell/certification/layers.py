"""The few kinds of layer that every supported network is made of. Values have the images on axis 0."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

Shape = tuple[int, ...]
"""Of one image's values."""

# BatchNorm's factor takes a sum, a root, a quotient and a product, and may then be folded into a weight.
_ROUNDINGS_OF_A_FACTOR = 8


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
        no_extra = [0] * len(self.stride)
        return torch.convolution(
            values[0], self.weight, None, self.stride, self.padding, self.dilation, False, no_extra, self.groups
        )

    def transposed(self, rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
        transpose = (torch.nn.grad.conv1d_input, torch.nn.grad.conv2d_input, torch.nn.grad.conv3d_input)
        settings = self.stride, self.padding, self.dilation, self.groups
        return [transpose[self.weight.ndim - 3]((len(rows), *shapes[0]), self.weight, rows, *settings)]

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

    def __call__(self, values: Tensor) -> Tensor:
        return self.function(values)


Layer = Linear | Relu | Maximum


def evaluate(layer: Any, values: Sequence[Tensor]) -> Tensor:
    return values[0] + layer.bias if isinstance(layer, Shift) else layer(*values)
