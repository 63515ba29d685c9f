"""What a run stores about its bad photos."""

from typing import Any, Literal

from pydantic import BaseModel

SLIGHT_CHANGE = 0.05
"""The root mean square change of a pixel, in [0, 1], up to which a perturbation counts as slight."""

# The names of blobs. A picture's name is followed by what it shows.
SEVERITY_ANSWERS, SLIGHT_FLIPS = "natural severities", "natural flips"
CLEAN_PICTURE, FLIP_PICTURE = "natural picture, clean", "natural picture, flipped"

_FORMS = {
    "{:+.0%}": "brightness saturate",
    "{:+g}": "additive_brightness",
    "{:g} px": "gaussian_blur defocus_blur motion_blur elastic_transform",
    "{:.0%}": "occlusion rain glare shadow impulse_noise zoom_blur frost",
    "{:.0%} lost": "contrast pixelate low_resolution",
    "sigma {:g}": "gaussian_noise shot_noise speckle_noise",
    "severity {:g}": "glass_blur snow spatter",
    "thickness {:g}": "fog",
    "{:g}°": "tilt rotation",
    "saved {:g}x": "jpeg_recompression",
}


def is_small(side: float) -> bool:
    """Whether an image is more like CIFAR's than like ImageNet's."""
    return side <= 64


def usual_text(kind: str, strength: float) -> str:
    """A strength in words, from its kind's name alone. A chain's strength is a share."""
    if strength == 0:
        return "none"
    kind = kind.partition(" ")[0]
    if kind in ("jpeg", "jpeg_compression"):
        return f"quality {round(100 - strength)}"
    other = "{:.0%}" if "+" in kind else "{:g}"
    form = next((form for form, kinds in _FORMS.items() if kind in kinds.split()), other)
    needs_decimal = abs(strength) < 0.1 and round(strength, 2) != round(strength, 3)
    return (form.replace(".0%", ".1%") if needs_decimal else form).format(strength)


def sample_name(kind: str, column: int) -> str:
    return f"natural picture, {kind} {column}"


class SweepRecord(BaseModel):
    title: str
    unit: str
    strengths: tuple[float, ...]
    texts: tuple[str, ...] = ()
    """Each strength in words. The first runs stored none."""
    code: str = ""
    """What tells one user's function or chain from another of the same name."""


class SeverityRecord(BaseModel):
    """An image's blob holds one little-endian int32 for each kind and severity."""

    standard: Literal["ImageNet-C", "CIFAR-10-C"]
    titles: dict[str, str]


class Flip(BaseModel):
    """An image's most confident wrong answer under a slight perturbation, where it was right when clean."""

    kind: str
    strength: float
    prediction: int
    confidence: float
    change: float


class NaturalHeader(BaseModel):
    natural: dict[str, SweepRecord]
    severities: SeverityRecord | None = None
    natural_version: int = 1
    """Raised when the same settings give other images."""
    natural_left_out: tuple[str, ...] | None = None
    """The titles of the built-in kinds that were not run; None where the run did not note them."""

    def natural_identity(self) -> dict[str, Any]:
        sweeps = {name: (sweep.strengths, sweep.code) for name, sweep in self.natural.items()}
        return {"natural sweeps": sweeps and (sweeps, self.natural_version), "severities": self.severities}
