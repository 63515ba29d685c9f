"""The geometry of a threat. Images are NCHW, and eps holds one radius per image."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from brinell.core.batch import to_eight_bit

_BLOCKS = 8
_SPARSE_NOISE = 10
_TINY = 1e-37
# Adding a change to float32 pixels rounds each of them, and a sum over pixels must still be within eps.
_INSIDE = 1 - 4e-6
_L2_ROUNDS, _L1_HALVINGS, _LEVEL_HALVINGS = 5, 20, 10


def per_image(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value per image so that it broadcasts over pixels."""
    return values.to(like.dtype).view(-1, *[1] * (like.ndim - 1))


def pick(chosen: Tensor, these: Tensor, others: Tensor) -> Tensor:
    """Choose between two tensors image by image."""
    return these.where(chosen.view(-1, *[1] * (these.ndim - 1)), others)


def room(images: Tensor, direction: Tensor) -> Tensor:
    """How far each pixel can move in its direction before it leaves [0, 1]."""
    return ((direction > 0).to(images.dtype) - images).abs_()


def rescaled(values: Tensor) -> Tensor:
    """With each image's largest entry at 1, so that squares neither underflow nor overflow."""
    return values / per_image(values.flatten(1).abs().amax(1), values).clamp_min(_TINY)


class Norm(ABC):
    name: ClassVar[str]
    order: ClassVar[float]
    dual_order: ClassVar[float]

    def size(self, change: Tensor) -> Tensor:
        return _vector_size(change, self.order)

    def dual_size(self, gradient: Tensor) -> Tensor:
        """The most that a linear function with this gradient can gain from a change of size 1."""
        return _vector_size(gradient, self.dual_order)

    def unit(self, change: Tensor) -> Tensor:
        """The same direction at size 1; zero stays zero."""
        change = rescaled(change)
        return change / per_image(self.size(change), change).clamp_min(_TINY)

    def diameter(self, images: Tensor) -> float:
        """The radius that reaches every image."""
        return float(images[0].numel() ** (1 / self.order))

    @abstractmethod
    def project(self, points: Tensor, images: Tensor, eps: Tensor) -> Tensor:
        """The nearest points that lie both in the ball and in [0, 1]."""

    def steepest(self, gradient: Tensor) -> Tensor:
        """The direction of a gradient step, at size 1."""
        return self.unit(gradient)

    def sample(self, images: Tensor, eps: Tensor, generator: torch.Generator) -> Tensor:
        """A random point on the edge, constant over blocks. A network averages per-pixel noise away; this moves it."""
        signs = torch.randint(2, (*images.shape[:2], _BLOCKS, _BLOCKS), generator=generator).to(images) * 2 - 1
        change = self.unit(functional.interpolate(signs, images.shape[2:])) * per_image(eps, images)
        return self.project(images + change, images, eps)

    def on_levels(self, points: Tensor, images: Tensor, eps: Tensor) -> Tensor:
        """8-bit images in the direction of the points: the farthest that are within eps."""

        def stretched(factor: Tensor) -> Tensor:
            return to_eight_bit(images.lerp(points, per_image(factor, images)).clamp_(0, 1))

        factor, _ = _bisect(lambda factor: self.size(stretched(factor) - images) > eps, eps * 0 + 4, _LEVEL_HALVINGS)
        return stretched(factor)


class Linf(Norm):
    """Every pixel may move by at most eps."""

    name, order, dual_order = "linf", torch.inf, 1

    def project(self, points: Tensor, images: Tensor, eps: Tensor) -> Tensor:
        radius = per_image(eps, images)
        return points.clamp(images - radius, images + radius).clamp_(0, 1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def on_levels(self, points: Tensor, images: Tensor, eps: Tensor) -> Tensor:
        return to_eight_bit(points)


class L2(Norm):
    """The root of the summed squares of the changes is at most eps."""

    name, order, dual_order = "l2", 2, 2

    def project(self, points: Tensor, images: Tensor, eps: Tensor) -> Tensor:
        """The answer is the change, shrunk by one factor and clipped. Each round gives what is clipped to the rest."""
        change = points - images
        wanted, limit = change.square().flatten(1), room(images, change).square_().flatten(1)
        budget = (eps * _INSIDE).square().to(change.dtype)[:, None]
        factor = (budget / wanted.sum(1, keepdim=True).clamp_min(_TINY)).clamp_max(1)
        used = torch.empty_like(wanted)
        for _ in range(_L2_ROUNDS):
            spare = budget - torch.mul(wanted, factor, out=used).clamp_max_(limit).sum(1, keepdim=True)
            free = used.lt_(limit).mul_(wanted).sum(1, keepdim=True)
            factor = (factor + spare / free.clamp_min(_TINY)).clamp(0, 1)
        return torch.addcmul(images, change, per_image(factor.sqrt(), images)).clamp_(0, 1)


class L1(Norm):
    """The changes add up to at most eps."""

    name, order, dual_order = "l1", 1, torch.inf

    def project(self, points: Tensor, images: Tensor, eps: Tensor) -> Tensor:
        """The answer takes one amount off every change, and clips (Croce and Hein 2021)."""
        change = points - images
        wanted, limit = change.abs().flatten(1), room(images, change).flatten(1)
        budget = (eps * _INSIDE).to(change.dtype)

        def kept(amount: Tensor) -> Tensor:
            return (wanted - amount[:, None]).clamp_min_(0).clamp_max_(limit)

        low, high = _bisect(lambda amount: kept(amount).sum(1) <= budget, wanted.amax(1), _L1_HALVINGS)
        more, less = kept(low), kept(high)
        share = (budget - less.sum(1)) / (more - less).sum(1).clamp_min(_TINY)
        moves = less.lerp_(more, share.clamp(0, 1)[:, None])
        return moves.view(images.shape).copysign_(change).add_(images).clamp_(0, 1)

    def sample(self, images: Tensor, eps: Tensor, generator: torch.Generator) -> Tensor:
        """A random corner: a few pixels, each moved all the way."""
        return self.project(
            images + _SPARSE_NOISE * torch.randn(images.shape, generator=generator).to(images), images, eps
        )


def _vector_size(values: Tensor, order: float) -> Tensor:
    # Several times faster than vector_norm on a CPU, and summed more exactly.
    flat = values.flatten(1)
    if order == 2:
        return flat.square().sum(1).sqrt()
    return flat.abs().sum(1) if order == 1 else flat.abs().amax(1)


def _bisect(reached: Callable[[Tensor], Tensor], high: Tensor, halvings: int) -> tuple[Tensor, Tensor]:
    """Per image, a narrow bracket between 0 and `high` around the value from which `reached` holds."""
    low = torch.zeros_like(high)
    for _ in range(halvings):
        middle = (low + high) / 2
        above = reached(middle)
        low, high = low.where(above, middle), middle.where(above, high)
    return low, high


NORMS: dict[str, Norm] = {norm.name: norm for norm in (Linf(), L2(), L1())}
