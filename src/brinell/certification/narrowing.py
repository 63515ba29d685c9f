"""Narrow the input of one nonlinear layer by backward bounds, or forecast from a sample how far they would."""

import torch
from torch import Tensor

from brinell.certification.backward import Backward
from brinell.certification.interval import Box
from brinell.certification.layers import Linear, Maximum
from brinell.certification.rows import Rows, flat, unflat

_SAMPLE = 6


def narrow(backward: Backward, index: int) -> None:
    """Each neuron that matters gets an upper bound, and a lower one unless that shows its ReLU to be off."""
    places, box = _loose_places(backward, index), backward.enclosure.inputs[index]
    if not len(places):
        return
    lower, upper = flat(box.lower)[0].clone(), flat(box.upper)[0].clone()
    upper[places] = upper[places].fmin(_bounds(backward, index, places, -1))
    if not isinstance(backward.nodes[index].layer, Maximum):
        places = places[upper[places] > 0]
    if len(places):
        lower[places] = lower[places].fmax(_bounds(backward, index, places, 1))
    shape = tuple(box.lower.shape[1:])
    backward.enclosure.inputs[index] = Box(unflat(lower[None], shape), unflat(upper[None], shape))


def forecast(backward: Backward, index: int) -> float:
    """Shrink every range as a sample's shrink, which proves nothing. Returns the work that `narrow` would take."""
    enclosure, places, started = backward.enclosure, _loose_places(backward, index), backward.work
    if not len(places):
        return 0
    sample = places[torch.randperm(len(places), generator=torch.Generator().manual_seed(index))[:_SAMPLE]]
    box, clean = enclosure.inputs[index], enclosure.clean[backward.nodes[index].sources[0]]
    widths = _bounds(backward, index, sample, -1) - _bounds(backward, index, sample, 1)
    share = (widths.sum() / flat(box.upper - box.lower)[0, sample].sum()).clamp_max(1)
    enclosure.inputs[index] = Box(clean.lerp(box.lower, share), clean.lerp(box.upper, share))
    return (backward.work - started) * len(places) / len(sample)


def _bounds(backward: Backward, index: int, places: Tensor, sign: int) -> Tensor:
    """From below for sign 1, and from above for -1."""
    (source,), enclosure = backward.nodes[index].sources, backward.enclosure
    shape = backward.nodes[source].shape
    losses = backward.losses(source, len(places), lambda part: Rows.picking(places[part], sign, shape))
    return flat(enclosure.clean[source])[0, places] - sign * (losses + flat(enclosure.slack[source])[0, places])


def _loose_places(backward: Backward, index: int) -> Tensor:
    """The neurons whose lines would be closer if their range were narrower."""
    nodes, box = backward.nodes, backward.enclosure.inputs[index]
    pooled = any(isinstance(node.layer, Maximum) and index in node.sources for node in nodes)
    if _intervals_are_tight(backward, index):
        loose = torch.zeros_like(box.lower, dtype=torch.bool)
    elif isinstance(nodes[index].layer, Maximum):
        loose = box.upper > box.lower
    else:
        loose = (box.upper > 0) & ((box.lower < 0) | pooled)
    return flat(loose)[0].nonzero()[:, 0]


def _intervals_are_tight(backward: Backward, index: int) -> bool:
    """Straight after another nonlinear layer; and in L-inf, after the first layer that mixes pixels."""
    node, mixing = backward.nodes[backward.nodes[index].sources[0]], 0
    while isinstance(node.layer, Linear) and len(node.sources) == 1:
        mixing += node.layer.mixes
        node = backward.nodes[node.sources[0]]
    if not node.sources:
        return mixing <= (backward.enclosure.norm == "linf")
    return not mixing and not isinstance(node.layer, Linear)
