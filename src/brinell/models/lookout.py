"""Watch the model's own gradient pass for anything that may block it. This costs no pass of its own."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from brinell.models.blockers import EXITS, Kind, Sightings, kind_of_call, kind_of_loss
from brinell.models.calls import Call, tensors_in
from brinell.models.lines import fit_line

_FLAT_NODES = dict.fromkeys(["Round", "Floor", "Ceil", "Trunc"], Kind.ROUNDING) | {"Sign": Kind.THRESHOLD}
# Cosines between the gradient through the steps before the first layer, and through a straight line.
_UNEVEN, _STRAIGHT = 0.8, 0.999


class Lookout(TorchFunctionMode):
    """What it sees is only a suspicion: many sound models detach or round something."""

    def __init__(self, points: Tensor) -> None:
        super().__init__()
        self.seen: Sightings = {}
        self.straight_front = False
        """Whether the images reach the first layer through nothing but a normalisation."""
        self._points, self._batch = points, len(points)
        self._first_input: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        call = Call(func, args, kwargs)
        if self._first_input is None:
            self._first_input = call.layer_input
        if self.seen and call.name in EXITS and call.tensors[0].numel() > self._batch:
            self._note(Kind.OUTSIDE, call)
        # One number per image, such as a maximum, is not the way that the image takes.
        if not any(tensor.grad_fn is not None and tensor.numel() > self._batch for tensor in call.tensors):
            return call.run()
        self._note(kind_of_call(call), call)
        result = call.run()
        if results := [*tensors_in(result)]:
            if not torch.is_grad_enabled():
                self._note(Kind.SWITCHED_OFF, call)
            elif kind_of_call(call) is None and not any(tensor.requires_grad for tensor in results):
                self._note(kind_of_loss(call), call)
        return result

    def inspect(self, logits: Tensor) -> None:
        """Between the forward and the backward pass: find what no Python call shows."""
        for node in _nodes(logits):
            name = node.name().partition("Backward")[0]
            if isinstance(node, BackwardCFunction):
                self.seen.setdefault(Kind.CUSTOM, name)
            elif name in _FLAT_NODES:
                self.seen.setdefault(_FLAT_NODES[name], name.lower())
        if self._first_input is not None and not self.seen:
            with suppress(RuntimeError):
                evenness = _evenness(self._points, self._first_input)
                self.straight_front = evenness > _STRAIGHT
                if evenness < _UNEVEN:
                    self.seen[Kind.UNEVEN] = ""

    def _note(self, kind: Kind | None, call: Call) -> None:
        if kind is not None:
            self.seen.setdefault(kind, call.name)


def cosine(first: Tensor, second: Tensor) -> float:
    """Over the entries where both are finite; 0 if either is all zero."""
    finite = first.isfinite() & second.isfinite()
    first, second = first[finite].double(), second[finite].double()
    return float((first @ second / (first.norm() * second.norm())).nan_to_num(0))


def _evenness(points: Tensor, first_input: Tensor) -> float:
    """NaN where no line fits. The pattern sent back is a smooth one, which a blur or a resize leaves alone."""
    line = fit_line(points, first_input)
    if line is None:
        return torch.nan
    straight = line(points, first_input)
    pattern = (straight - straight.mean()).detach()
    gradients = [torch.autograd.grad(end, points, pattern, retain_graph=True)[0] for end in (first_input, straight)]
    return cosine(*gradients)


def _nodes(result: Tensor) -> Iterator[Any]:
    waiting, met = [result.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in met:
            met.add(node)
            waiting += [parent for parent, _ in node.next_functions]
            yield node
