"""A model as a list of simple layers, or the reason why it cannot be written so."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from brinell.certification.layers import Join, Layer, Shape, evaluate
from brinell.certification.tape import NoRuleError, Step
from brinell.certification.tracer import Tracer
from brinell.errors import InputError, first_line, some
from brinell.models.outputs import as_logits, pick_scores
from brinell.models.squash import watch_squash

EXAMPLES = 2
"""The fewest images that show whether a step mixes them."""
_SQUASHING = {"softmax", "log_softmax", "sigmoid", "log"}


class NoBoundsError(InputError):
    """Bounds cannot be computed for this model."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Bounds cannot be computed for this model, as {reason}: certify it by smoothing instead.")
        self.reason = reason


@dataclass(frozen=True)
class Node:
    layer: Layer
    sources: tuple[int, ...]
    shape: Shape


@dataclass(frozen=True)
class Graph:
    steps: tuple[Step, ...]
    """The first is the image, and the last the logits."""

    def nodes(self, like: Tensor) -> list[Node]:
        """The layers with the model's present weights, in the type and on the device of `like`."""
        return [
            Node(
                step.make(*(constant().to(like) for constant in step.constants)) if step.make else Join(step.shape),
                step.sources,
                step.shape,
            )
            for step in self.steps
        ]

    def __call__(self, images: Tensor) -> Tensor:
        return activations(self.nodes(images), images)[-1]


def activations(nodes: Sequence[Node], images: Tensor) -> list[Tensor]:
    values = [images]
    for node in nodes[1:]:
        values.append(evaluate(node.layer, [values[source] for source in node.sources]))
    return values


@torch.inference_mode(False)
@torch.no_grad()
def capture(
    forward: Callable[[Tensor], object], example: Tensor, modules: Sequence[nn.Module] = (), batch: int = EXAMPLES
) -> Graph:
    """Follow one call on images like `example`, with the model in eval mode. A last softmax or sigmoid is left off.

    The graph reads the model's parameters and buffers anew at each use. Raises NoBoundsError.
    """
    images = example[torch.arange(batch) % len(example)].contiguous()
    tracer = Tracer(images)
    try:
        with tracer:
            with tracer.guarding(), watch_squash(modules) as squash:
                output = forward(images)
            scores = pick_scores(output, batch, None)
            found = (squash.undo(scores, logged=logged) for logged in (False, True))
            logits = as_logits(next((before for before in found if before is not None), scores), "logits")
    except InputError:
        raise
    except Exception as error:
        raise NoBoundsError(
            tracer.faults[0] if tracer.faults else f"it cannot be traced ({first_line(error)})"
        ) from error
    if tracer.faults:
        raise NoBoundsError(tracer.faults[0])
    if not tracer.tape.is_live(logits):
        raise NoBoundsError("its scores are not computed from the image by torch")
    try:
        answer, last = tracer.tape.read(scores), tracer.tape.read(logits)
    except NoRuleError as error:
        raise NoBoundsError(f"there is no rule for {error}") from None
    steps = tracer.tape.steps
    last = _before_log_softmax(steps, last)
    needed = _ancestors(steps, last)
    _refuse_unknown([steps[index] for index in needed])
    # What follows the squash must not be able to change the answer on other images.
    after = [steps[index] for index in _ancestors(steps, answer) if index not in needed]
    _refuse_unknown([step for step in after if step.operator not in _SQUASHING])
    places = {old: new for new, old in enumerate(needed)}
    return Graph(tuple(replace(steps[old], sources=tuple(places[s] for s in steps[old].sources)) for old in needed))


def _before_log_softmax(steps: Sequence[Step], last: int) -> int:
    """It shifts all of an image's logits alike."""
    step = steps[last]
    return step.sources[0] if step.operator == "log_softmax" and len(step.sources) == 1 else last


def _ancestors(steps: Sequence[Step], last: int) -> list[int]:
    needed = {0, last}
    for index in range(last, 0, -1):
        if index in needed:
            needed.update(steps[index].sources)
    return sorted(needed)


def _refuse_unknown(steps: Sequence[Step]) -> None:
    first_places: dict[str, str] = {}
    for step in steps:
        if step.operator:
            first_places.setdefault(step.operator, step.place)
    if first_places:
        named = [f"{operator} in {place}" if place else operator for operator, place in first_places.items()]
        raise NoBoundsError(f"there is no rule for {some(named, 3)}")
