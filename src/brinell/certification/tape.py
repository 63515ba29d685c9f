"""A network in the making: its steps so far, and which of them each tensor's memory holds.

Following memory, and not tensors, makes every view and every change in place come out right.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from brinell.certification.layers import Gather, Join, Layer, Shape, Shift

Constant = Callable[[], Tensor]
"""Computes a tensor afresh from the model's present parameters."""
Make = Callable[..., Layer]

ACROSS_IMAGES = "a step that mixes the images of a batch"
_RESHAPED_BATCH = "a reshape of the batch axis"


class NoRuleError(Exception):
    """An operator is used in a way that its rule does not cover. The message says which."""


@dataclass(frozen=True)
class Step:
    make: Make | None
    """Builds the layer from the constants. None for the input, and where there is no rule."""
    sources: tuple[int, ...]
    shape: Shape
    constants: tuple[Constant, ...] = ()
    operator: str = ""
    """What has no rule."""
    place: str = ""


@dataclass(frozen=True)
class _Write:
    step: int
    geometry: tuple[Any, ...]
    dtype: torch.dtype


@dataclass
class Tape:
    batch: int
    steps: list[Step] = field(default_factory=list)
    _writes: dict[int, list[_Write]] = field(default_factory=dict)
    _recipes: dict[int, Constant] = field(default_factory=dict)
    _changed: set[int] = field(default_factory=set)
    _held: list[Any] = field(default_factory=list)
    """Keeps addresses and ids from being used twice."""

    def add(self, make: Make, sources: Sequence[int], shape: Shape, *constants: Any) -> int:
        self.steps.append(Step(make, tuple(sources), shape, tuple(map(self.constant, constants))))
        return len(self.steps) - 1

    def add_unknown(self, operator: str, place: str, sources: Sequence[int], like: Tensor) -> int:
        self.steps.append(Step(None, tuple(sources), tuple(like.shape[1:]), operator=operator, place=place))
        return len(self.steps) - 1

    def then(self, step: int, make: Make, *constants: Any) -> int:
        """Add a layer that keeps the shape."""
        return self.add(make, [step], self.steps[step].shape, *constants)

    def is_live(self, value: Any) -> bool:
        """Whether it depends on the images."""
        return isinstance(value, Tensor) and value.numel() > 0 and address(value) in self._writes

    def write(self, tensor: Tensor, step: int) -> None:
        self._held.append(tensor.untyped_storage())
        self._writes.setdefault(address(tensor), []).append(_Write(step, _geometry(tensor), tensor.dtype))

    def writers(self, tensor: Tensor) -> list[int]:
        return [write.step for write in self._writes[address(tensor)]]

    def read(self, tensor: Tensor) -> int:
        """The step whose values a live tensor holds."""
        writes = self._writes[address(tensor)]
        last = writes[-1]
        if last.dtype != tensor.dtype:
            raise NoRuleError("a view as another type")
        if any(write.geometry[0][:1] != (self.batch,) for write in writes):
            raise NoRuleError(_RESHAPED_BATCH)
        if last.geometry == _geometry(tensor):
            return last.step
        steps = [write.step for write in writes]
        memory = torch.zeros(tensor.untyped_storage().nbytes() // tensor.element_size(), dtype=torch.float64)
        for write, tags in zip(writes, self.tags(steps), strict=True):
            memory.as_strided(*write.geometry).copy_(tags)
        return self.rearranged(steps, memory.as_strided(*_geometry(tensor)), tensor)

    def tags(self, steps: Sequence[int]) -> list[Tensor]:
        """A number from 1 up for each value of these steps. Moved as the values were, they show what went where."""
        tags, start = [], 1
        for step in steps:
            shape = self.steps[step].shape
            places = torch.arange(start, start := start + math.prod(shape), dtype=torch.float64)
            tags.append((places * self.batch + torch.arange(self.batch)[:, None]).view(self.batch, *shape))
        return tags

    def rearranged(self, steps: Sequence[int], tags: Tensor, result: Tensor) -> int:
        """The step for `result`, whose values came from where `tags` says, and are constant where that is 0."""
        if tags.shape[:1] != (self.batch,):
            raise NoRuleError(_RESHAPED_BATCH)
        shape, tags = tuple(tags.shape[1:]), tags.long().reshape(self.batch, -1)
        index = tags[0] // self.batch
        if not tags.equal((index * self.batch + torch.arange(self.batch)[:, None]) * (index > 0)):
            raise NoRuleError(ACROSS_IMAGES)
        steps, index = self._used(steps, index)
        total = sum(math.prod(self.steps[step].shape) for step in steps)
        if index.equal(torch.arange(1, total + 1)):
            same = len(steps) == 1 and self.steps[steps[0]].shape == shape
            return steps[0] if same else self.add(lambda: Join(shape), steps, shape)
        source = steps[0] if len(steps) == 1 else self.add(lambda: Join((total,)), steps, (total,))
        index = index.view(shape).to(result.device)
        step = self.add(lambda: Gather(index), [source], shape)
        filling = result.masked_fill(index > 0, 0)
        return self.then(step, Shift, self.for_any_batch(filling, filling.ndim)) if filling.any() else step

    def _used(self, steps: Sequence[int], index: Tensor) -> tuple[list[int], Tensor]:
        """Leave out the steps that were overwritten or cut off, and number the rest again."""
        sizes = torch.tensor([math.prod(self.steps[step].shape) for step in steps])
        owner = torch.searchsorted(sizes.cumsum(0), index)
        used = owner[index > 0].bincount(minlength=len(steps)) > 0
        used[0] |= not used.any()
        dropped = (sizes * ~used).cumsum(0)[owner]
        return [step for step, kept in zip(steps, used, strict=True) if kept], (index - dropped) * (index > 0)

    def for_any_batch(self, value: Any, axes: int) -> Constant:
        """A constant that is combined with a value of this many axes."""
        constant = self.constant(value)
        if not isinstance(value, Tensor) or value.ndim < axes or len(value) == 1:
            return constant
        if not (value == value[:1]).all():
            raise NoRuleError(ACROSS_IMAGES)
        return lambda: constant()[:1]

    def constant(self, value: Any) -> Constant:
        if callable(value):
            return value  # type: ignore[no-any-return]
        if self.is_live(value):
            raise NoRuleError("weights that depend on the image")
        if not isinstance(value, Tensor):
            value = torch.tensor(value, dtype=torch.float64)
        elif address(value) in self._changed:
            value = value.clone()
        return self._recipes.get(id(value), lambda: value)

    def remember(self, operator: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Note how constants were computed, such as a transposed or a normalised weight."""
        recipes = tree_map_only(Tensor, lambda tensor: _Later(self.constant(tensor)), (args, kwargs))

        def compute(position: int) -> Tensor:
            args, kwargs = tree_map_only(_Later, lambda later: later.constant(), recipes)
            return tree_leaves(operator(*args, **kwargs))[position]  # type: ignore[no-any-return]

        for position, tensor in enumerate(tree_leaves(result)):
            if isinstance(tensor, Tensor) and not any(tensor is given for given in args):
                self._held.append(tensor)
                self._recipes[id(tensor)] = lambda position=position: compute(position)  # type: ignore[misc]

    def changed(self, tensor: Tensor) -> None:
        """A constant that was changed in place is from now on taken as it is."""
        self._held.append(tensor)
        self._changed.add(address(tensor))


@dataclass(frozen=True)
class _Later:
    constant: Constant


def address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
