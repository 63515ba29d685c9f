"""The geometry of a threat. Images are NCHW, and eps holds one radius per image."""

import torch
from torch import Tensor
from torch.nn import functional

_BLOCKS = 8


def per_image(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value per image so that it broadcasts over pixels."""
    return values.to(like.dtype).view(-1, *[1] * (like.ndim - 1))


class Linf:
    """Every pixel may move by at most eps, inside [0, 1]."""

    def size(self, change: Tensor) -> Tensor:
        return change.flatten(1).abs().amax(1)

    def dual_size(self, gradient: Tensor) -> Tensor:
        return gradient.flatten(1).abs().sum(1)

    def project(self, points: Tensor, images: Tensor, eps: Tensor) -> Tensor:
        radius = per_image(eps, images)
        return points.clamp(images - radius, images + radius).clamp_(0, 1)

    def sample(self, images: Tensor, eps: Tensor, generator: torch.Generator) -> Tensor:
        """A random corner, constant over blocks. A network averages per-pixel noise away; this moves it."""
        signs = torch.randint(2, (*images.shape[:2], _BLOCKS, _BLOCKS), generator=generator).to(images) * 2 - 1
        return (images + functional.interpolate(signs, images.shape[2:]) * per_image(eps, images)).clamp_(0, 1)


Norm = Linf
NORMS = {"linf": Linf()}
