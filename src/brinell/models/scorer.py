"""The steps around a network's own forward: cast, normalise, pick the scores, count."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from brinell.config import OutputKind
from brinell.core.model import Forward
from brinell.errors import InputError
from brinell.models.network import Network, RawForward
from brinell.models.outputs import LastSquash, as_logits, kind_of, pick_scores


@dataclass
class Scorer:
    network: Network
    choice: str | None
    kind: OutputKind = "logits"
    """What the model returns, once `detect_kind` has run."""
    passes: int = 0

    def scores(self, forward: RawForward, images: Tensor) -> Tensor:
        output = forward(self._model_input(images))
        self.passes += len(images)
        return pick_scores(output, len(images), self.choice).to(images.device)

    def logits_of(self, forward: RawForward) -> Forward:
        """Wrap the model, or a copy of it, as a function from [0, 1] images to logits."""

        def logits(images: Tensor) -> Tensor:
            if self.kind != "probabilities" or self.network.stripped:
                return as_logits(self.scores(forward, images), "logits" if self.network.stripped else self.kind)
            with LastSquash() as squash:
                scores = self.scores(forward, images)
            before = squash.undo(scores)
            return as_logits(scores, self.kind) if before is None else as_logits(before, "logits")

        return logits

    @torch.no_grad()
    def detect_kind(self, images: Tensor) -> OutputKind:
        if self.network.stripped:
            return self.network.stripped
        with LastSquash() as squash:
            scores = self.scores(self.network.forward, images)
        if squash.undo(scores) is not None:
            return "probabilities"
        kind = kind_of(scores)
        return self._kind_under_stress(images) if kind == "probabilities" and scores.shape[1] == 1 else kind

    def _kind_under_stress(self, images: Tensor) -> OutputKind:
        """One logit may lie in [0, 1] by chance. Unlike a probability, it leaves on wild inputs."""
        signs = torch.randint(2, (4, *images.shape[1:]), generator=torch.Generator().manual_seed(0)).to(images)
        extremes = torch.cat([signs, 1 - signs, signs[:1] * 0, signs[:1] * 0 + 1])
        kind = kind_of(self.scores(self.network.forward, extremes))
        if kind == "logits":
            return kind
        try:
            return kind_of(self.scores(self.network.forward, (extremes - 0.5) * 1000))
        except Exception:
            # The model is entitled to refuse pixels outside [0, 1].
            return kind

    def _model_input(self, images: Tensor) -> Tensor:
        """Always a new tensor, because a model may change its input in place."""
        mean, std = (images.new_tensor(values).view(-1, 1, 1) for values in self._normalisation(images.shape[1]))
        images = (images - mean) / std
        forward = self.network.forward
        weights = forward.parameters() if isinstance(forward, nn.Module) else ()
        return images.to(next((weight.dtype for weight in weights if weight.is_floating_point()), images.dtype))

    def _normalisation(self, channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
        mean, std = self.network.mean or (0.0,), self.network.std or (1.0,)
        if {len(mean), len(std)} - {1, channels}:
            raise InputError(f"The images have {channels} channel(s): give --mean and --std one value for each.")
        return mean, std
