"""Interval bound propagation (Gowal et al. 2018), in exact arithmetic. `enclosure.py` adds the rounding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from brinell.certification.graph import Graph, Node
from brinell.certification.layers import Dense, Gather, Linear, Shift, Weighted, evaluate
from brinell.core.norms import per_image


@dataclass(frozen=True)
class Box:
    lower: Tensor
    upper: Tensor
    ball: tuple[Tensor, Tensor] | None = None
    """Up to the first layer that mixes pixels: the centre and the squared half-axes of an L2 ball's image."""


def input_box(images: Tensor, eps: Tensor, norm: str) -> Box:
    """The ball, cut to [0, 1]. `eps` holds one radius per image."""
    radius = per_image(eps, images)
    ball = (images, radius.square().expand_as(images)) if norm == "l2" else None
    return Box((images - radius).clamp_min(0), (images + radius).clamp_max(1), ball)


def propagate(node: Node, boxes: Sequence[Box]) -> Box:
    """The box of a node's values, from those of its sources."""
    layer, lowers, uppers = node.layer, [box.lower for box in boxes], [box.upper for box in boxes]
    if isinstance(layer, Weighted):
        centre, radius = layer((uppers[0] + lowers[0]) / 2), layer.absolute((uppers[0] - lowers[0]) / 2)
        lower, upper = centre - radius, centre + radius
    else:
        # Every other layer rises with each of its inputs.
        lower, upper = evaluate(layer, lowers), evaluate(layer, uppers)
    ball = boxes[0].ball
    if ball is None or len(boxes) > 1 or not isinstance(layer, Linear):
        return Box(lower, upper)
    centre, squares = evaluate(layer, ball[:1]), (layer.squared if isinstance(layer, Weighted) else layer)(ball[1])
    if not layer.mixes or (isinstance(layer, Gather) and layer.copies <= 1):
        return Box(lower, upper, (centre, squares))
    if not isinstance(layer, Weighted):
        return Box(lower, upper)
    # The floor keeps the root's gradient finite.
    radius = squares.clamp_min(torch.finfo(squares.dtype).tiny).sqrt()
    return Box(lower.maximum(centre - radius), upper.minimum(centre + radius))


def head(nodes: Sequence[Node]) -> tuple[int, Tensor | None, Tensor | float]:
    """The last linear layer, if the logits come from one: the node that it reads, its weight and its bias."""
    last, bias = len(nodes) - 1, 0.0
    shift = nodes[last].layer
    source = nodes[last].sources[0] if isinstance(shift, Shift) else last
    dense = nodes[source].layer
    if not isinstance(dense, Dense):
        return last, None, bias
    return nodes[source].sources[0], dense.weight, shift.bias if isinstance(shift, Shift) else bias


def least_margins(nodes: Sequence[Node], boxes: Mapping[int, Box], labels: Tensor) -> Tensor:
    """Differences of logits are folded into the last layer, where their common part cancels."""
    source, weight, bias = head(nodes)
    lower, upper = boxes[source].lower, boxes[source].upper
    if weight is None:
        least = lower.gather(1, labels[:, None]) - upper
        return least.masked_fill(functional.one_hot(labels, least.shape[1]) > 0, 0)
    centre = (upper + lower) / 2 @ weight + bias
    differences = weight.T[labels][:, :, None] - weight
    return centre.gather(1, labels[:, None]) - centre - ((upper - lower)[:, None] / 2 @ differences.abs())[:, 0]


def margin_bounds(graph: Graph, images: Tensor, labels: Tensor, eps: float, norm: str = "linf") -> Tensor:
    """Lower bounds on the true logit minus each logit, which are 0 for the true class.

    They are differentiable in the model's parameters, for training, and make no allowance for rounding.
    """
    nodes = graph.nodes(images)
    boxes = {0: input_box(images, images.new_full((len(images),), eps), norm)}
    for index, node in enumerate(nodes[1 : head(nodes)[0] + 1], 1):
        boxes[index] = propagate(node, [boxes[source] for source in node.sources])
    return least_margins(nodes, boxes, labels)
