"""The attacker's own models, whose gradients stand in for those that an outsider lacks."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from brinell.config import make_config
from brinell.core.model import Forward, Model
from brinell.errors import InputError
from brinell.models.isolation import isolated
from brinell.models.load import load_network
from brinell.models.network import Network
from brinell.models.prepare import PROBE_IMAGES, model_hash, prepare


@dataclass(frozen=True)
class Surrogate:
    name: str
    sha256: str
    model: Model


@dataclass
class Surrogates:
    """They are loaded once the size of the images is known."""

    specs: tuple[Any, ...]
    target: Model
    _loaded: list[Surrogate] = field(default_factory=list)

    def fitted(self, shape: tuple[int, ...]) -> list[Surrogate]:
        """`shape` is that of one image."""
        self._loaded = self._loaded or [_load(spec, self.target, shape) for spec in self.specs]
        return self._loaded


def _load(spec: Any, target: Model, shape: tuple[int, ...]) -> Surrogate:
    if isinstance(spec, str) and spec.lower().startswith(("http://", "https://")):
        raise InputError("A model behind a URL gives no gradients: name a local model as --surrogate.")
    # The weights, mean and preprocessing among the options belong to the model under test.
    config = make_config({"device": str(target.device)})
    try:
        network = load_network(spec, config, target.device)
        size = (shape[0], *(network.size or shape[1:]))
        probe = torch.rand(PROBE_IMAGES, *size, generator=torch.Generator().manual_seed(0))
        with isolated(network) as modules:
            prepared = prepare(network, modules, probe, config)
            digest = model_hash(network, modules, prepared)
    except InputError as error:
        raise InputError(f"A surrogate cannot be used. {error}") from error
    model = prepared.model
    if model.stand_in is None:
        raise InputError(f"The surrogate {network.name} gives no gradients ({model.source}): choose another.")
    if model.class_count != target.class_count:
        raise InputError(
            f"The surrogate {network.name} has {model.class_count:,} classes and the model {target.class_count:,}: "
            "give one with the same classes, in the same order."
        )
    fitted = replace(
        model, deployed=_fit(model.deployed, network), stand_in=_fit(model.stand_in, network), quick=None, rescue=None
    )
    return Surrogate(network.name, digest, fitted)


def _fit(forward: Forward, network: Network) -> Forward:
    """At the surrogate's own size, and in eval mode only while it is called."""

    def fitted(images: Tensor) -> Tensor:
        if network.size and network.size != images.shape[2:]:
            images = functional.interpolate(images, network.size, mode="bilinear")
        with isolated(network):
            return forward(images)

    return fitted
