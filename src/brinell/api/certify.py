"""brinell.certify"""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from brinell.certification.bounds import prove
from brinell.certification.sequential import VoteTest, out_of_reach, within_reach
from brinell.certification.smoothed import Smoothed
from brinell.certification.smoothing import Noise, needs_clipping, smooth
from brinell.certification.subject import graph_of
from brinell.config import Config, make_config
from brinell.config.model import ModelOptions
from brinell.core.batch import as_images, as_labels, derive_seed, shards
from brinell.core.goal import Goal, check_classes
from brinell.core.model import Model
from brinell.eps import parse_eps, tiny_eps_note, within
from brinell.errors import InputError
from brinell.models.isolation import isolated, seed_model
from brinell.models.load import load_network
from brinell.models.network import Network
from brinell.models.prepare import PROBE_IMAGES, prepare
from brinell.store.certified_records import Verdict, hopeless_text

__all__ = ["Certificates", "Smoothed", "certify"]

_OPTIONS = ("effort", "sigma", "alpha", "draws", *ModelOptions.model_fields)


@dataclass(frozen=True)
class Certificates:
    radius: Tensor
    """Per image, the radius that was proved; -1 where the answer is wrong, or an abstention, even when clean."""
    method: str
    norm: str
    eps: tuple[float, ...]
    passes: int
    """Forward passes, one per image each. Bounds count their arithmetic in the same unit."""
    verdicts: tuple[str, ...] = ()
    """Bounds: per image, the stage that gave the proof, or why none did."""
    prediction: Tensor | None = None
    """Smoothing: the smoothed classifier's class; -1 where it abstains."""
    draws: Tensor | None = None
    """Smoothing: the noisy copies that each image took."""

    @property
    def certified(self) -> Tensor:
        """Per image, whether it is proved right within the largest eps."""
        return self.at(self.eps[-1])

    def at(self, eps: float | str) -> Tensor:
        """The same for any radius. Only those that were asked for have had the full effort."""
        return torch.as_tensor(within(parse_eps(eps, self.norm), self.radius))


def certify(
    model: Any,
    images: Any,
    labels: Any,
    eps: Any,
    *,
    norm: str | None = None,
    method: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Certificates:
    """Prove that no change within `eps`, which is one radius or a list, makes the answer wrong.

    `method` is "bounds", in "linf" (the default) or "l2"; or "smoothing", in "l2", which needs `sigma` and
    certifies `Smoothed(model, sigma)` and not the model.
    `options` are effort; sigma, alpha and draws; and those that describe the model, as for `attack`.
    """
    images = as_images(images)
    labels = as_labels(labels, len(images))
    config = _configure([eps] if eps is None else eps, norm, method, seed, options)
    test = _vote_test(config) if config.sigma else None
    network = load_network(model, config, images.device)
    with isolated(network) as modules:
        seed_model(network.device, derive_seed(seed))
        prepared = prepare(network, modules, images[:PROBE_IMAGES], config).model
        check_classes(labels, prepared.class_count)
        if test:
            return _by_smoothing(network, prepared, images, labels, config, test)
        result, remarks = _by_bounds(network, modules, prepared, images, labels, config)
    for remark in remarks:
        warnings.warn(remark, stacklevel=2)
    return result


def _configure(eps: Any, norm: str | None, method: str | None, seed: int, options: Mapping[str, Any]) -> Config:
    if unknown := options.keys() - _OPTIONS:
        raise InputError(f"certify has no option {min(unknown)!r}: it takes {', '.join(_OPTIONS)}.")
    if method is not None and str(method).lower() not in ("bounds", "smoothing"):
        raise InputError(f"method cannot be {method!r}: use 'bounds' or 'smoothing'.")
    norm = norm or ("l2" if options.get("sigma") else "linf")
    config = make_config({"eps": eps, "norm": norm, "seed": seed, "certify": True, "certify_method": method, **options})
    if config.sigma and config.norm != "l2":
        raise InputError("Smoothing proves radii in L2 only: pass norm='l2'.")
    return config


def _vote_test(config: Config) -> VoteTest:
    assert config.sigma
    settings = config.sigma, config.eps, config.smoothing_alpha, config.most_draws
    if within_reach(*settings) != config.eps:
        raise out_of_reach(*settings)
    return VoteTest(*settings)


def _parts(images: Tensor, labels: Tensor, model: Model) -> Iterator[tuple[Tensor, Tensor]]:
    for rows in shards(len(images), images[0].numel()):
        yield images[rows.start : rows.stop].to(model.device), labels[rows.start : rows.stop].to(model.device)


def _by_bounds(
    network: Network, modules: list[nn.Module], model: Model, images: Tensor, labels: Tensor, config: Config
) -> tuple[Certificates, list[str]]:
    graph = graph_of(network, modules, model, images[:PROBE_IMAGES].to(model.device), config.output)
    settings: dict[str, Any] = {"grid": config.eps, "norm": config.norm, "effort": config.effort}
    proofs = [
        prove(graph, model, part, Goal.untargeted(classes, model.class_count), **settings)
        for part, classes in _parts(images, labels, model)
    ]
    radius = torch.cat([proof.radius for proof in proofs]).to(images.device)
    verdicts = tuple(Verdict(code).title for proof in proofs for code in proof.verdicts.tolist())
    hopeless = hopeless_text([proof.notes for proof in proofs], float(radius.max()))
    remarks = [remark for remark in (tiny_eps_note(config.eps, config.norm), hopeless) if remark]
    return Certificates(radius, "bounds", config.norm, config.eps, model.passes, verdicts), remarks


def _by_smoothing(
    network: Network, model: Model, images: Tensor, labels: Tensor, config: Config, test: VoteTest
) -> Certificates:
    noise = Noise(test.sigma, needs_clipping(network, model.draw, images[:1].to(model.device)))
    votes = [
        smooth(model, part, classes, noise, test, derive_seed(config.seed, "smoothing", shard))
        for shard, (part, classes) in enumerate(_parts(images, labels, model))
    ]
    answer, radius, draws = (torch.cat(column).to(images.device) for column in zip(*votes, strict=True))
    return Certificates(radius, "smoothing", "l2", config.eps, model.passes, prediction=answer, draws=draws)
