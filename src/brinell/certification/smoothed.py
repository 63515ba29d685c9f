"""The classifier that smoothing certifies, to deploy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from scipy import special
from torch import Tensor, nn
from torch.nn import functional

from brinell.certification.smoothing import Noise, needs_clipping
from brinell.config import make_config
from brinell.config.certify import DEFAULT_ALPHA
from brinell.config.model import ModelOptions
from brinell.core.margins import NO_ANSWER, predictions
from brinell.core.model import Forward
from brinell.errors import InputError
from brinell.models.isolation import isolated, seed_model
from brinell.models.load import load_network
from brinell.models.scorer import Scorer

_PIXELS_AT_A_TIME = 250_000
# Keeping the graph of every draw would take too much memory.
_DRAWS_WITH_GRADIENTS = 8


class Smoothed(nn.Module):
    """A model's vote over `draws` noisy copies of each image. It maps NCHW images in [0, 1] to log shares of the vote.

    `model` and `options` are as for `brinell.certify`. The model runs in eval mode, and each call draws fresh noise.
    """

    def __init__(self, model: Any, sigma: float, *, draws: int = 100, **options: Any) -> None:
        super().__init__()
        if unknown := options.keys() - ModelOptions.model_fields.keys():
            raise InputError(
                f"Smoothed has no option {min(unknown)!r}: it takes {', '.join(ModelOptions.model_fields)}."
            )
        first = next(model.parameters(), None) if isinstance(model, nn.Module) else None
        where = {} if first is None else {"device": str(first.device)}
        self._config = make_config(where | options | {"sigma": sigma, "draws": draws, "certify_method": "smoothing"})
        self._network = load_network(model, self._config)
        self.base = self._network.forward
        self.sigma, self.draws = float(sigma), int(draws)
        self._fitted: tuple[Forward, Noise] | None = None

    def forward(self, images: Tensor) -> Tensor:
        """Mean probabilities break ties and give the gradient. They weigh half a vote, so they overturn no lead."""
        votes, soft = self._count(images)
        shares = (votes + soft.detach() / 2) / (self.draws + 0.5)
        return (shares + (soft - soft.detach())).clamp_min(torch.finfo(shares.dtype).tiny).log()

    @torch.no_grad()
    def predict(self, images: Tensor, alpha: float = DEFAULT_ALPHA) -> Tensor:
        """Each image's class, or -1 to abstain. With a chance of alpha at most, endless draws would differ."""
        counts, classes = self._count(images)[0].topk(2)
        first, second = counts.long().cpu().numpy().T
        clear = torch.from_numpy(2 * special.bdtr(second, first + second, 0.5) <= alpha).to(classes.device)
        return classes[:, 0].where(clear, NO_ANSWER)

    def _count(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The votes by image and class, and the mean probabilities of the first draws."""
        generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        with self._running(images, generator) as (logits_of, noise):

            def logits(times: int) -> Tensor:
                noisy = noise.add(images.repeat(times, 1, 1, 1), generator)
                return logits_of(noisy).reshape(times, len(images), -1)

            size = max(_PIXELS_AT_A_TIME // images[:, 0].numel(), 1)
            first = logits(min(self.draws, size, _DRAWS_WITH_GRADIENTS))
            with torch.no_grad():
                rest = range(len(first), self.draws, size)
                votes = sum((_tally(logits(min(size, self.draws - done))) for done in rest), _tally(first))
        return votes.to(first.dtype), first.softmax(2).nan_to_num(0).mean(0)

    @contextmanager
    def _running(self, images: Tensor, generator: torch.Generator) -> Iterator[tuple[Forward, Noise]]:
        # Leaving inference mode, as `isolated` does, turns gradients on.
        gradients = torch.is_grad_enabled()
        with isolated(self._network) as modules, torch.set_grad_enabled(gradients):
            seed_model(self._network.device, generator.initial_seed() + 1)
            if self._fitted is None:
                scorer, probe = Scorer(self._network, modules, self._config.output), images.detach()[:4]
                scorer.dtype = scorer.detect_dtype(probe)
                scorer.kind = self._config.output_kind or scorer.detect_kind(probe)
                forward = scorer.logits_of(self._network.forward)
                self._fitted = forward, Noise(self.sigma, needs_clipping(self._network, forward, probe))
            yield self._fitted

    def __getstate__(self) -> dict[str, Any]:
        """A copy must call its own model, and not the one that these functions hold."""
        return vars(self) | {"_fitted": None}


def _tally(logits: Tensor) -> Tensor:
    """From logits by draw, image and class. A NaN answer is no vote."""
    answers = predictions(logits.flatten(0, 1)).view(logits.shape[:2])
    return functional.one_hot(answers + 1, logits.shape[2] + 1).sum(0)[:, 1:]
