"""The attacker's own models, whose gradients stand in for those that an outsider lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from brinell.config import Config, make_config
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


class Surrogates:
    """They are loaded at once, and tried when the size of the images is known."""

    def __init__(self, config: Config, target: Model) -> None:
        # The weights, mean and preprocessing among the options belong to the model under test.
        self._config = make_config({"device": str(target.device), "trust": config.trust})
        self._target = target
        self._networks = [self._load(spec) for spec in config.surrogate]
        self._fitted: list[Surrogate] = []

    def fitted(self, shape: tuple[int, ...]) -> list[Surrogate]:
        """`shape` is that of one image."""
        self._fitted = self._fitted or [_tried(each, self._config, self._target, shape) for each in self._networks]
        return self._fitted

    def _load(self, spec: Any) -> Network:
        if isinstance(spec, str) and "://" in spec:
            raise InputError("A model behind a URL gives no gradients: name a local model as --surrogate.")
        with _blaming_surrogate():
            return load_network(spec, self._config, self._target.device)


@contextmanager
def _blaming_surrogate() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"A surrogate cannot be used. {error}") from error


def _tried(network: Network, config: Config, target: Model, shape: tuple[int, ...]) -> Surrogate:
    size = (shape[0], *(network.size or shape[1:]))
    probe = torch.rand(PROBE_IMAGES, *size, generator=torch.Generator().manual_seed(0))
    with _blaming_surrogate(), isolated(network) as modules:
        prepared = prepare(network, modules, probe, config)
        digest = model_hash(network, modules, prepared)
    model = prepared.model
    if model.stand_in is None:
        raise InputError(f"The surrogate {network.name} gives no gradients ({model.source}): choose another.")
    if model.class_count != target.class_count:
        raise InputError(
            f"The surrogate {network.name} has {model.class_count:,} classes and the model {target.class_count:,}: "
            "give one with the same classes, in the same order."
        )
    # Each task starts by resetting the model under test, and must find its surrogates fresh too.
    target.resets += model.resets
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
