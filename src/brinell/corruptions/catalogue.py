"""Each corruption's name, unit, limits and default sweep."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from brinell.corruptions import kinds
from brinell.errors import InputError

_SWEEP_STEPS = 8


@dataclass(frozen=True)
class Corruption:
    title: str
    unit: str
    function: Callable[[Tensor, float, Generator], Tensor]
    limits: tuple[float, float]
    sweep: Callable[[int], tuple[float, ...]]
    """The strengths to test, without 0, given the image's shorter side."""

    def apply(self, images: Tensor, strength: float, seed: int) -> Tensor:
        """One seed gives the same noise and places at every strength, which keeps a sweep smooth."""
        low, high = self.limits
        if not low <= strength <= high:
            raise InputError(f"{self.title} takes a strength from {low:g} to {high:g} ({self.unit}), not {strength}.")
        if strength == 0:
            return images.clone()
        return self.function(images, strength, torch.Generator().manual_seed(seed)).clamp_(0, 1)


def _steps(step: float) -> tuple[float, ...]:
    return tuple(round(step * index, 6) for index in range(1, _SWEEP_STEPS + 1))


CORRUPTIONS = {
    "brightness": Corruption(
        "Brightness", "relative change", kinds.brightness, (-1, 4), lambda _: (-0.3, -0.2, -0.1, 0.1, 0.2, 0.3)
    ),
    "gaussian_blur": Corruption(
        "Gaussian blur",
        "sigma in pixels",
        kinds.gaussian_blur,
        (0, 200),
        lambda side: _steps(max(round(side / 15) / 20, 0.2)),
    ),
    "occlusion": Corruption("Occlusion", "share of the area", kinds.occlusion, (0, 1), lambda _: _steps(0.05)),
    "jpeg": Corruption("JPEG", "100 minus quality", kinds.jpeg, (0, 99), lambda _: _steps(12)),
    "gaussian_noise": Corruption(
        "Gaussian noise",
        "sigma, for pixels in [0, 1]",
        kinds.gaussian_noise,
        (0, 1),
        lambda side: _steps(0.02 if side < 128 else 0.04),
    ),
}
