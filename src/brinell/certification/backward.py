"""Bound linear functions of a node by substituting back to the pixels, for one image."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from brinell.certification.enclosure import Enclosure
from brinell.certification.graph import Node
from brinell.certification.layers import Convolution, Dense, Linear, Maximum, Scale, Shift, Sum
from brinell.certification.relaxations import Choices, InputRange, MaximumLines, ReluLines
from brinell.certification.rows import Rows, fast_layout

# Coefficients at one node at a time. On a CPU, more would only leave the cache.
_VALUES_ON_CPU, _VALUES_ON_GPU = 2**19, 2**25
_FIRST_CHUNK = 8
# Handling one coefficient takes about as long as this many multiplications inside a convolution.
_WORK_PER_VALUE = 20


def work_of(node: Node, outputs: int) -> int:
    """In multiplications, for so many of the node's values."""
    weighted = isinstance(node.layer, Convolution | Dense)
    return outputs * (_WORK_PER_VALUE + (node.layer.roundings[0] if weighted else 0))  # type: ignore[union-attr]


class Backward:
    def __init__(self, nodes: Sequence[Node], enclosure: Enclosure, chunks: dict[int, int]) -> None:
        """`nodes` are the enclosure's, in float32. `chunks` notes for later images how many rows of a node fit."""
        self.nodes, self.enclosure, self._chunks = nodes, enclosure, chunks
        self.lines: dict[int, ReluLines | MaximumLines] = {}
        self.pixels = InputRange(enclosure)
        self.work = 0
        self._room = _VALUES_ON_GPU if enclosure.eps.is_cuda else _VALUES_ON_CPU
        self.whole_rows = max(8 * self._room // sum(math.prod(node.shape) for node in nodes), 1)
        """How many rows fit if their coefficients are kept at every node."""
        self._widest = 0

    @property
    def relus(self) -> dict[int, ReluLines]:
        return {index: lines for index, lines in self.lines.items() if isinstance(lines, ReluLines)}

    def relax(self, index: int) -> None:
        """Draw a nonlinear node's lines from what the enclosure now knows of its input."""
        layer, known = self.nodes[index].layer, self.enclosure
        self.lines[index] = MaximumLines(known, index, layer) if isinstance(layer, Maximum) else ReluLines(known, index)

    def loss(
        self, top: int, rows: Rows, choices: Mapping[int, Choices] | None = None, seen: dict[int, Rows] | None = None
    ) -> Tensor:
        """How far below its clean value each row can fall, but for the slack of `top` itself.

        `seen` is filled with the rows at each nonlinear node.
        """

        def step(index: int, here: Rows) -> tuple[Rows, Tensor]:
            lines = self.lines[index]
            if seen is not None:
                seen[index] = here
            if choices and isinstance(lines, ReluLines):
                return lines.before_with(here, choices[index])
            return lines.before(here)

        at_pixels, total = self.substitute(top, rows, step)
        return total + self.pixels.loss(at_pixels)

    def substitute(self, top: int, rows: Rows, step: Callable[[int, Rows], tuple[Rows, Tensor]]) -> tuple[Rows, Tensor]:
        """The rows at the pixels, and the sum of the losses that `step` gives as it passes each nonlinear node."""
        pending, total = {top: rows}, rows.values.new_zeros(len(rows.values), dtype=torch.float64)
        for index in range(top, 0, -1):
            if (here := pending.pop(index, None)) is None:
                continue
            node = self.nodes[index]
            self.work += work_of(node, here.values.numel())
            self._widest = max(self._widest, here.values[0].numel())
            if isinstance(node.layer, Linear):
                earlier = self._through(node, node.layer, here)
            else:
                relaxed, loss = step(index, here)
                earlier, total = [relaxed], total + loss
            for source, part in zip(node.sources, earlier, strict=True):
                pending[source] = pending[source] + part if source in pending else part
        self._widest = max(self._widest, pending[0].values[0].numel())
        return pending[0], total

    def _through(self, node: Node, layer: Linear, rows: Rows) -> list[Rows]:
        shapes = [self.nodes[source].shape for source in node.sources]
        if isinstance(layer, Shift | Sum):
            return [rows] * len(shapes)
        if isinstance(layer, Scale):
            uniform = math.prod(layer.weight.shape[-2:]) == 1
            return [rows.holding(rows.values * (layer.weight if uniform else rows.beneath(layer.weight)))]
        if isinstance(layer, Convolution) and rows.corners is not None:
            return [rows.before_convolution(layer, shapes[0])]
        return [*map(Rows, map(fast_layout, layer.transposed(rows.whole().values, shapes)), shapes)]

    def losses(self, top: int, count: int, make: Callable[[slice], Rows]) -> Tensor:
        """The losses of many rows, which are made in chunks that fit the memory."""
        parts, done = [], 0
        while done < count:
            size, self._widest = self._chunks.get(top, _FIRST_CHUNK), 1
            parts.append(self.loss(top, make(slice(done, done + size))))
            done, self._chunks[top] = done + size, max(self._room // self._widest, _FIRST_CHUNK)
        return torch.cat(parts)
