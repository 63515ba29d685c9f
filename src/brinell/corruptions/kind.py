"""What every kind of bad photo offers, whether built in, the user's own or a chain."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from brinell.corruptions.presets import SEVERITIES, Presets
from brinell.corruptions.recipe import Recipe, Step, blend
from brinell.errors import InputError
from brinell.store.natural_records import is_small

Sweep = Callable[[int], tuple[float, ...]]
"""The strengths to test, without 0, given the image's shorter side."""

SWEEP_STEPS = 6


def fixed(*strengths: float) -> Sweep:
    return lambda _: strengths


def up_to(end: float) -> Sweep:
    return fixed(*(float(f"{end * step / SWEEP_STEPS:.3g}") for step in range(1, SWEEP_STEPS)), end)


def by_size(small: tuple[float, ...], large: tuple[float, ...]) -> Sweep:
    return lambda side: small if is_small(side) else large


def in_pixels(at_32: tuple[float, ...], at_224: tuple[float, ...]) -> Sweep:
    """Between the two sizes the lengths are interpolated, and above them they grow with the image."""
    return lambda side: tuple(
        float(f"{np.interp(side, (32, 224), ends) * max(side / 224, 1):.2g}")
        for ends in zip(at_32, at_224, strict=True)
    )


@dataclass(frozen=True)
class Corruption:
    title: str
    unit: str
    function: Callable[..., Tensor] | None
    """Of images, a generator and a strength. Without one, the strength is a severity that runs through the presets."""
    limits: tuple[float, float]
    sweep: Sweep
    presets: Presets | None = None
    parts: tuple[tuple[str, "Corruption"], ...] = ()
    """Those of a chain, with their names."""
    code: str = ""
    """Identifies what a name alone does not."""

    def at(self, strength: float, side: int) -> Recipe:
        low, high = self.limits
        if not (low <= strength <= high and math.isfinite(strength)):
            raise InputError(f"{self.title} takes a strength from {low:g} to {high:g} ({self.unit}), not {strength}.")
        if strength == 0:
            return ()
        if self.parts:
            return tuple(step for _, part in self.parts for step in part.at(strength * part.end(side), side))
        if self.function:
            return (Step(self.function, (strength,)),)
        whole = math.ceil(strength)
        (harsher,) = self.at_severity(whole, side)
        milder = self.at_severity(whole - 1, side)[0] if whole > 1 else None
        return (harsher if strength == whole else Step(blend, (milder, harsher, strength - whole + 1)),)

    def at_severity(self, severity: int, side: int) -> Recipe:
        """The published preset or, where there is none, so many fifths of the default range."""
        if self.parts:
            return tuple(step for _, part in self.parts for step in part.at_severity(severity, side))
        if self.presets:
            return (self.presets.step(severity, side),)
        return self.at(self.end(side) * (severity / len(SEVERITIES)), side)

    def end(self, side: int) -> float:
        """Where the default range ends: upwards, if it runs both ways."""
        strengths = self.sweep(side)
        return max(strengths) if max(strengths) > 0 else min(strengths)
