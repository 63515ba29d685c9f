"""The only way to reach a network."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from brinell.core.margins import predictions

Forward = Callable[[Tensor], Tensor]

# Some functions, such as a square root, have no finite slope at black or white.
_NUDGE = 1e-3
# In units of a model's rounding noise: several times what a faithful copy may differ by.
_NEAR_TIE = 500
_SAMPLE_EVERY = 50


@dataclass
class Model:
    """A classifier from [0, 1] images to one logit per class. It counts its passes."""

    deployed: Forward
    """The model as it ships. Every verdict comes from here."""
    stand_in: Forward | None
    """What gives gradients: a faster or converted copy, or the deployed model itself."""
    class_count: int
    device: torch.device
    batch_size: int
    faithful: bool = True
    """Whether the stand-in's logits equal the deployed ones up to rounding."""
    noise: float = 0.0
    """How far rounding may move a margin between batch sizes."""
    eight_bit: bool = False
    """Whether the deployed model can only be sent whole 8-bit levels."""
    quick: Forward | None = None
    """A faithful copy whose forward pass is cheaper than the deployed one."""
    passes: int = 0

    def logits(self, images: Tensor) -> Tensor:
        return self._forward(self.deployed, images)

    def classify(self, images: Tensor) -> Tensor:
        """The deployed model's predictions. It is asked only for near ties and a sample, while those agree."""
        if self.quick is None:
            return predictions(self.logits(images))
        logits = self._forward(self.quick, images)
        answers, top = predictions(logits), logits.topk(2).values
        near_tie = ~(top[:, 0] - top[:, 1] > _NEAR_TIE * self.noise)
        asked = near_tie.clone()
        asked[::_SAMPLE_EVERY] = True
        confirmed = answers.masked_scatter(asked, predictions(self.logits(images[asked])))
        return confirmed if ((confirmed == answers) | near_tie).all() else predictions(self.logits(images))

    def _forward(self, forward: Forward, images: Tensor) -> Tensor:
        self.passes += len(images)
        with torch.no_grad():
            return torch.cat([forward(part).detach() for part in images.split(self.batch_size)])

    def gradients(self, images: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits, and the gradient of their weighted sum (one weight per image and class)."""
        logits, gradient = self._differentiate(images, weights)
        undefined = ~gradient.flatten(1).sum(1).isfinite()
        if undefined.any():
            inside = images[undefined].clamp(_NUDGE, 1 - _NUDGE)
            retried = self._differentiate(inside, weights[undefined])[1]
            gradient[undefined] = retried.nan_to_num(0, 0, 0)
        return logits if self.faithful else self.logits(images), gradient

    def _differentiate(self, images: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        assert self.stand_in is not None
        self.passes += 2 * len(images)
        all_logits, gradient = [], torch.empty_like(images)
        for start in range(0, len(images), self.batch_size):
            part = slice(start, start + self.batch_size)
            with torch.enable_grad():
                points = images[part].detach().requires_grad_()
                logits = self.stand_in(points)
                (gradient[part],) = torch.autograd.grad(logits, points, weights[part].to(logits))
            all_logits.append(logits.detach())
        return torch.cat(all_logits), gradient
