"""Load a URL as a Network, and make its Model with as few queries as will do."""

from pathlib import Path

import torch
from torch import Tensor

from brinell.config import Config
from brinell.core.model import Model
from brinell.models.ahead import as_sent
from brinell.models.network import Network
from brinell.models.randomness import DRAWS
from brinell.models.served.first_look import FirstLook
from brinell.models.served.service import NoLayers, Service

# A share of a typical logit.
_ROUNDING = 1e-5
# A call waits for its slowest request, so it is given many rounds of them.
_ROUNDS_PER_CALL = 64


def served_network(url: str, config: Config, device: torch.device, folder: Path | None) -> Network:
    service = Service(url, config, folder)
    intake = service.wire.intake
    return Network(
        service.address.shown,
        service,
        device,
        copies=[],
        source=[service.address.shown.encode(), intake.text.encode()],
        size=intake.size,
        channels=intake.channels,
        eight_bit=intake.eight_bit,
        layers=NoLayers(),
        service=service,
    )


def served_model(network: Network, service: Service, probe: Tensor) -> tuple[Model, Tensor]:
    """Also returns the logits of the probe. The network learns the classes that the replies name."""
    look = FirstLook.take(service, as_sent(network, probe))
    network.classes, only_labels = service.reading.classes, service.reading.form == "a label"
    model = Model(
        lambda images: service(as_sent(network, images)).to(images.device),
        None,
        look.tensor.shape[1],
        network.device,
        service.batch(probe.shape[1:]) * service.config.concurrency * _ROUNDS_PER_CALL,
        source="the model is behind a URL",
        noise=0 if only_labels else max(_ROUNDING * look.scale, 0 if look.random else 4 * look.spread),
        eight_bit=network.eight_bit,
        draws=DRAWS if look.random else 1,
        access="labels" if only_labels else "scores",
        served=True,
        passes=service.probes,
    )
    return model, look.tensor.to(network.device)
