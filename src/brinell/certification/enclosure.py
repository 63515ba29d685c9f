"""Intervals that hold every value of the deployed float32 network, whatever order it sums in.

Between two nonlinear layers a network is linear. With at most n roundings on any path through such a stretch,
its error is at most gamma(n) times the same stretch with every sign taken off (Higham 2002, chapter 3).
That also covers a runtime that folds BatchNorm or a residual sum into a convolution.
This walk is in float64. Its own error is less than one more rounding.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from brinell.certification.graph import Node
from brinell.certification.interval import Box, head, input_box, least_margins, propagate
from brinell.certification.layers import Convolution, Dense, Linear, Shift, Sum, evaluate

_UNIT = 2.0**-24
_UNDERFLOW, _OVERFLOW = 1e-30, 1e37
# Those of this walk, of a weight's cast, and of a relaxation's slope.
_SPARE_ROUNDINGS = 4


def gamma(roundings: int) -> float:
    """The most relative error that so many float32 roundings leave."""
    return roundings * _UNIT / (1 - roundings * _UNIT) if roundings * _UNIT < 1 else torch.inf


@dataclass(frozen=True)
class _Stretch:
    """The linear layers from the last nonlinear ones up to a node, with every sign taken off."""

    size: Tensor
    """Applied to the largest values. The model's rounding is relative to this."""
    reach: Tensor
    """Applied to the largest changes from the clean values. The rounding of `backward.py` is relative to this."""
    roundings: int = _SPARE_ROUNDINGS
    backward_roundings: int = _SPARE_ROUNDINGS

    @property
    def slack(self) -> Tensor:
        slack = gamma(self.roundings) * self.size + gamma(self.backward_roundings) * self.reach + _UNDERFLOW
        return slack.masked_fill(self.size > _OVERFLOW, torch.inf)


class Enclosure:
    """What is known of a network's values, for some images."""

    def __init__(self, nodes: Sequence[Node], images: Tensor, eps: Tensor, norm: str) -> None:
        self.nodes, self.eps, self.norm = nodes, eps, norm
        self.clean = {0: images}
        self.boxes = {0: input_box(images, eps, norm)}
        """By node: its range, if the stretch that leads to it were exact."""
        self.inputs: dict[int, Box] = {}
        """By nonlinear node: the range of what it reads."""
        self.slack: dict[int, Tensor] = {}
        """For the nodes that those read, and for the last: how far rounding may move a value."""
        self._readers = Counter(source for node in nodes for source in node.sources)

    def walk(self) -> Iterator[int]:
        """Stop at each nonlinear node, so that the caller can narrow its input. What is no longer needed is dropped."""
        stretches, unread, kept = {0: self._start(0)}, self._readers.copy(), {0, head(self.nodes)[0]}
        for index, node in enumerate(self.nodes[1:], 1):
            self.clean[index] = evaluate(node.layer, [self.clean[source] for source in node.sources])
            if isinstance(node.layer, Linear):
                self.boxes[index] = propagate(node, [self.boxes[source] for source in node.sources])
                stretches[index] = self._extend(index, node.layer, [stretches[source] for source in node.sources])
            else:
                (source,) = node.sources
                box, slack = self.boxes[source], stretches[source].slack
                self.inputs[index], self.slack[source] = Box(box.lower - slack, box.upper + slack), slack
                yield index
                self.boxes[index] = propagate(node, [self.inputs.pop(index)])
                stretches[index] = self._start(index)
            unread.subtract(node.sources)
            for source in {source for source in node.sources if not unread[source]} - kept:
                del self.clean[source], self.boxes[source], stretches[source]
                self.slack.pop(source, None)
        self.slack[len(self.nodes) - 1] = stretches[len(self.nodes) - 1].slack

    def margins(self, labels: Tensor) -> Tensor:
        """After a walk: lower bounds on the true logit minus each other one."""
        slack = self.slack[len(self.nodes) - 1]
        return least_margins(self.nodes, self.boxes, labels) - slack - slack.gather(1, labels[:, None])

    def _start(self, index: int) -> _Stretch:
        box, clean = self.boxes[index], self.clean[index]
        size, reach = box.upper.maximum(-box.lower), (box.upper - clean).maximum(clean - box.lower)
        return _Stretch(size, reach, backward_roundings=_SPARE_ROUNDINGS + self._readers[index])

    def _extend(self, index: int, layer: Linear, before: Sequence[_Stretch]) -> _Stretch:
        size = layer.absolute(*(stretch.size for stretch in before))
        forward, backward = layer.roundings
        if isinstance(layer, Convolution | Dense):
            # Adding the zero of a dead ReLU is exact.
            forward = layer.most_terms(before[0].size != 0)
        # A runtime may start the sums of one branch from the result of the other.
        earlier = (sum if isinstance(layer, Sum) else max)([stretch.roundings for stretch in before])
        return _Stretch(
            size + layer.bias.abs() if isinstance(layer, Shift) else size,
            layer.absolute(*(stretch.reach for stretch in before)),
            earlier + forward,
            max(stretch.backward_roundings for stretch in before) + backward + self._readers[index],
        )
