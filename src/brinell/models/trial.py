"""Measure on the probe images how far a step along a gradient lowers the deployed model's margin."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from brinell.core.model import Forward, Model
from brinell.models.isolation import seed_model

# The longer steps serve where the shorter ones cross no threshold.
STEP_SIZES = ((2 / 255, 8 / 255), (32 / 255, 140 / 255))
# Some functions, such as a square root, have no finite slope at black or white.
_INSIDE = 1e-3


def gap(logits: Tensor, reference: Tensor) -> float:
    return float((logits - reference).nan_to_num(0, 0, 0).abs().max())


def differentiate(model: Model, logits: Tensor, points: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """One backward pass, counted if it starts. The scorer counts the forward ones."""

    def count(_gradient: Tensor) -> None:
        model.passes += len(points)

    logits.register_hook(count)
    return torch.autograd.grad(loss(logits).sum(), points)[0]


class Trial:
    """Every pass gets the same random draws, so that a random model can be compared with itself."""

    def __init__(self, model: Model, deployed: Forward, probe: Tensor) -> None:
        self._model, self._deployed = model, deployed
        self._points = probe.clamp(_INSIDE, 1 - _INSIDE)
        self._seed = int(torch.randint(2**31, ()))
        self._clean = self.logits(deployed)
        self._best_two = self._clean.nan_to_num(0, 0, 0).topk(2).indices

    @cached_property
    def spread(self) -> float:
        """How much the logits still vary, in a model that has a generator of its own."""
        return gap(self.logits(self._deployed), self._clean)

    @torch.no_grad()
    def logits(self, forward: Forward, step: Tensor | float = 0) -> Tensor:
        seed_model(self._model.device, self._seed)
        return forward((self._points + step).clamp(0, 1)).detach()

    @torch.enable_grad()
    def gradient(self, forward: Forward) -> tuple[Tensor, Tensor]:
        """The logits, and the gradient of the best class's lead over the second."""
        seed_model(self._model.device, self._seed)
        points = self._points.clone().requires_grad_()
        logits = forward(points)
        return logits.detach(), differentiate(self._model, logits, points, self._lead).nan_to_num(0, 0, 0)

    def drop(self, gradient: Tensor, sizes: tuple[float, ...]) -> Tensor:
        """Per image, the lead that steps of these sizes remove in all, in L-inf and in L2."""
        if not gradient.any():
            return torch.zeros_like(self._clean[:, 0])
        typical = gradient.double().square().mean((1, 2, 3), keepdim=True).sqrt()
        directions = gradient.sign(), (gradient / typical).nan_to_num(0).to(gradient)
        steps = [-size * direction for size in sizes for direction in directions]
        after = torch.stack([self._lead(self.logits(self._deployed, step)) for step in steps])
        return (self._lead(self._clean) - after).nan_to_num(0, 0, 0).sum(0)

    def _lead(self, logits: Tensor) -> Tensor:
        best, second = logits.gather(1, self._best_two).unbind(1)
        return best - second
