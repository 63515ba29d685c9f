"""The graph of a model as it is deployed, checked against that model."""

from functools import partial

import torch
from torch import Tensor, nn

from brinell.certification.graph import EXAMPLES, Graph, NoBoundsError, capture
from brinell.core.model import Model
from brinell.models.network import Network
from brinell.models.scorer import Scorer

# Float32 leaves a few millionths of the largest logit.
_AGREEMENT = 1e-4


def graph_of(network: Network, modules: list[nn.Module], model: Model, images: Tensor, output: str | None) -> Graph:
    """Call inside `isolated`. Raises NoBoundsError."""
    if obstacle := _obstacle(network, model):
        raise NoBoundsError(obstacle)
    scorer, errors = Scorer(network, modules, output), []
    scorer.dtype = scorer.detect_dtype(images[:1])
    for forward in network.copies or [network.forward]:
        try:
            batch = getattr(forward, "batch", EXAMPLES)
            graph = capture(partial(scorer.scores, forward), images, modules, batch)
            check_agreement(graph, model, _unusual(images[:1]))
        except NoBoundsError as error:
            errors.append(error)
        else:
            return graph
        finally:
            model.passes, scorer.passes = model.passes + scorer.passes, 0
    # Of an ONNX graph's copies, the last is the one made for its batch size.
    raise errors[-1]


def _obstacle(network: Network, model: Model) -> str | None:
    reasons = {
        "only its answers can be seen, and not its weights": model.served or model.access != "white-box",
        "it is random": model.draws > 1,
        "its scores depend on the other images of a batch": model.unstable,
        "a preprocessing function runs in front of it": network.preprocess,
        "it computes with integers": network.quantised or network.eight_bit,
        network.no_copy_reason: network.copies == [],
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _unusual(image: Tensor) -> Tensor:
    """A wrong conversion of a clip or a border may not show on photos."""
    noise = torch.rand(image.shape, generator=torch.Generator().manual_seed(0)).to(image)
    return torch.cat([image, noise, noise.round(), image * 0, image * 0 + 1])


@torch.no_grad()
def check_agreement(graph: Graph, model: Model, images: Tensor) -> Tensor:
    """Returns the deployed model's logits. Where it gives NaN, nothing is certified anyway."""
    deployed = model.logits(images)
    # The graph keeps the values of every layer.
    ours = torch.cat([graph(part.float()) for part in images.split(max(model.batch_size // 4, 1))]).to(deployed)
    model.passes += len(images)
    if ours.shape == deployed.shape:
        change = ours - deployed
        allowed = _AGREEMENT * ours.abs().amax(1) + 10 * model.noise
        if not (change.amax(1) - change.amin(1) > allowed).any():
            return deployed
    raise NoBoundsError("the layers that were traced give other scores than the deployed model")
