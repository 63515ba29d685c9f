"""The steps around a network's own forward: cast, normalise, pick the scores, count."""

from contextlib import suppress
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from brinell.config import OutputKind
from brinell.core.model import Forward
from brinell.errors import InputError
from brinell.models.calls import is_scripted
from brinell.models.network import Network, RawForward
from brinell.models.outputs import as_logits, kind_of, pick_scores
from brinell.models.squash import watch_squash


@dataclass
class Scorer:
    network: Network
    modules: list[nn.Module]
    """The torch modules that the network is known to use."""
    choice: str | None
    dtype: torch.dtype = torch.float32
    kind: OutputKind = "logits"
    """What the model returns, once `detect_kind` has run."""
    sigmoid_per_class: bool = False
    passes: int = 0
    _constants: dict[tuple[int, torch.dtype, torch.device], tuple[Tensor, Tensor]] = field(default_factory=dict)

    @property
    def scripted(self) -> bool:
        return is_scripted(self.modules)

    def scores(self, forward: RawForward, images: Tensor) -> Tensor:
        self.passes += len(images)
        # TorchScript's optimiser hides calls from the modes that watch them, and can fail under one.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            output = forward(self.model_input(images))
        return pick_scores(output, len(images), self.choice).to(images.device)

    def logits_of(self, forward: RawForward) -> Forward:
        """Wrap the model, or a copy of it, as a function from [0, 1] images to logits."""
        logits, preprocess = self.network_logits_of(forward), self.network.preprocess
        return preprocess.before(logits) if preprocess else logits

    def network_logits_of(self, forward: RawForward) -> Forward:
        """The same without the user's preprocessing function."""

        def logits(images: Tensor) -> Tensor:
            if self.kind == "logits" or self.network.stripped:
                return as_logits(self.scores(forward, images), "logits" if self.network.stripped else self.kind)
            with watch_squash(self.modules) as squash:
                scores = self.scores(forward, images)
            before = squash.undo(scores, logged=self.kind == "log-probabilities")
            return as_logits(scores, self.kind) if before is None else as_logits(before, "logits")

        return logits

    @torch.no_grad()
    def detect_dtype(self, images: Tensor) -> torch.dtype:
        """The type of the model's weights. A function's are unknown until it has been called."""
        if not self.modules and self.network.copies is None:
            self.dtype = images.dtype
            with suppress(RuntimeError):
                self.scores(self.network.forward, images)
                return self.dtype
        weights = (weight for module in self.modules for weight in module.parameters())
        return next((weight.dtype for weight in weights if weight.is_floating_point()), torch.float32)

    @torch.no_grad()
    def detect_kind(self, images: Tensor) -> OutputKind:
        with watch_squash(self.modules) as squash:
            scores = self.scores(self.network.forward, images)
        logits = scores if self.network.stripped else squash.undo(scores)
        if logits is not None:
            self.sigmoid_per_class = logits.shape[1] > 1 and (squash.was_sigmoid or self.network.stripped == "Sigmoid")
            return "log-probabilities" if self.network.stripped == "LogSoftmax" else "probabilities"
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

    def model_input(self, images: Tensor) -> Tensor:
        """Always a new tensor, because a model may change its input in place."""
        key = images.shape[1], images.dtype, images.device
        if key not in self._constants:
            self._constants[key] = self._normalisation(*key)
        mean, std = self._constants[key]
        return ((images - mean) / std).to(self.dtype)

    def _normalisation(self, channels: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
        mean, std = self.network.mean or (0.0,), self.network.std or (1.0,)
        if {len(mean), len(std)} - {1, channels}:
            raise InputError(f"The images have {channels} channel(s): give --mean and --std one value for each.")
        shift, scale = (torch.tensor(values, dtype=dtype, device=device).view(-1, 1, 1) for values in (mean, std))
        return shift, scale
