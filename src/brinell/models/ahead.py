"""Ask about a series of batches that do not depend on each other's answers."""

from collections.abc import Generator, Iterable
from contextlib import closing

import torch
from torch import Tensor

from brinell.core.margins import predictions
from brinell.core.model import Model
from brinell.models.network import Network
from brinell.models.scorer import Scorer


def classify_each(model: Model, network: Network | None, calls: Iterable[Tensor]) -> Generator[Tensor, None, None]:
    """A service is sent the next batches while it answers one, so close this if it is not used up."""
    if network is None or network.service is None:
        for images in calls:
            yield model.classify(images) if len(images) else images.new_empty(0, dtype=torch.long)
        return
    with closing(network.service.each(as_sent(network, images) for images in calls)) as answers:
        for logits in answers:
            model.passes += len(logits)
            yield predictions(logits).to(model.device)


def as_sent(network: Network, images: Tensor) -> Tensor:
    """What a service is to get for these [0, 1] images."""
    preprocessed = network.preprocess(images) if network.preprocess and len(images) else images
    return Scorer(network, [], None).model_input(preprocessed)
