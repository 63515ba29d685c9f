"""brinell.attack"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from brinell.attacks.engine import run_engine
from brinell.config import make_config
from brinell.core.batch import as_images, as_labels, derive_seed, shards
from brinell.core.goal import Goal
from brinell.core.norms import NORMS
from brinell.core.search import Search
from brinell.eps import ROUNDING, format_eps, parse_eps, within
from brinell.errors import InputError, some
from brinell.models.isolation import isolated, seed_model
from brinell.models.load import load_network
from brinell.models.prepare import PROBE_IMAGES, prepare

_MODEL_OPTIONS = ("weights", "mean", "std", "preprocess", "output", "output_kind", "device", "batch_size")


@dataclass(frozen=True)
class AttackResult:
    adversarial: Tensor
    """Per image, the closest failure found; the clean image where there is none."""
    distance: Tensor
    """0 where the clean image is already wrong, inf where nothing was found."""
    prediction: Tensor
    """The class that the model gives `adversarial`; -1 where it returns NaN."""
    eps: tuple[float, ...]
    """The radii that were searched."""
    passes: int
    """Forward and backward passes, one per image each, with every probe and confirmation."""
    random_searched: int
    """Images whose gradients were missing, zero or misleading. If any, the result may be far too kind."""

    def robust(self, eps: float | str | None = None) -> Tensor:
        """Per image, whether it was right and survived. Without eps: at the largest one searched."""
        radius = self.eps[-1] if eps is None else parse_eps(eps)
        searched = next((known for known in (0, *self.eps) if math.isclose(known, radius, abs_tol=ROUNDING)), None)
        if searched is None:
            known = some([format_eps(value) for value in self.eps], 10)
            raise InputError(f"eps {format_eps(radius)} was not searched: ask for one of {known}.")
        return torch.logical_not(within(self.distance, searched))


def attack(
    model: Any,
    images: Any,
    labels: Any,
    eps: Any,
    *,
    norm: str = "linf",
    method: str = "auto",
    seed: int = 0,
    **options: Any,
) -> AttackResult:
    """Search for each image's closest failure within `eps`, which is one radius or a list.

    `model` maps NCHW images in [0, 1] to scores, or is a name that the command line takes.
    `options` are weights, mean, std, output, output_kind, device and batch_size.
    """
    if method != "auto":
        raise InputError(f"There is no attack {method!r}: use 'auto'.")
    if unknown := [name for name in options if name not in _MODEL_OPTIONS]:
        raise InputError(f"attack has no option {unknown[0]!r}: it takes {', '.join(_MODEL_OPTIONS)}.")
    config = make_config({"eps": [eps] if eps is None else eps, "norm": norm, "seed": seed, **options})
    images = as_images(images)
    labels = as_labels(labels, len(images))
    network = load_network(model, config, images.device)
    with isolated(network) as modules:
        seed_model(network.device, derive_seed(seed))
        prepared = prepare(network, modules, images[:PROBE_IMAGES], config).model
        if labels.min() < 0 or labels.max() >= prepared.class_count:
            raise InputError(f"The model has {prepared.class_count} classes: number the labels from 0 to match.")
        adversarial, distance = torch.empty_like(images), torch.empty_like(labels, dtype=torch.float64)
        prediction, random_searched = torch.empty_like(labels), 0
        for shard, rows in enumerate(shards(len(images), images[0].numel())):
            part = slice(rows.start, rows.stop)
            x, y = (values[part].to(network.device, copy=True) for values in (images, labels))
            goal = Goal.untargeted(y, prepared.class_count)
            search = Search(prepared, x, goal, NORMS[config.norm], config.eps, derive_seed(seed, "adversarial", shard))
            random_searched += run_engine(search).random_searched
            adversarial[part], distance[part], prediction[part] = search.adversarial, search.distance, search.prediction
    home = images.device
    return AttackResult(
        adversarial, distance.to(home), prediction.to(home), config.eps, prepared.passes, random_searched
    )
