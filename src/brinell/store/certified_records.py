"""What a run stores about its certificates."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal

from pydantic import BaseModel

from brinell.eps import format_eps

CERTIFY = "certify"
"""The stage."""

# The names of measures. Each has a value for every image.
PROVED = "radius proved"
"""The largest radius of the grid that bounds proved; -1 for none."""
PROVED_BY = "proved by"
"""The Verdict at that radius; where there is none, at the smallest radius that was tried."""
SMOOTHED_ANSWER = "smoothed answer"
"""The smoothed classifier's class; -1 where it abstains."""
SMOOTHED_RADIUS = "smoothed radius"
"""The L2 radius within which it keeps that answer."""


class Verdict(IntEnum):
    """How the bounds ended for one image and radius. The numbers are stored."""

    NOT_TRIED = 0
    """The image is wrong when clean, or was broken."""
    TOO_LOOSE = 1
    TOO_LARGE = 2
    OPEN = 3
    """The bounds came near, and did not get there."""
    INTERVALS = 4
    LINEAR = 5
    SLOPES = 6
    JOINT = 7
    SPLITS = 8

    @property
    def title(self) -> str:
        return self.name.lower().replace("_", " ")


class SmoothingRecord(BaseModel):
    sigma: float
    alpha: float
    """The chance that one image's certificate is false."""
    draws: int
    """The most for one image."""
    radii: tuple[float, ...]
    """In L2."""
    out_of_reach: tuple[float, ...]
    """The radii of the run that so many draws cannot prove."""
    clipped: bool
    """Whether noisy pixels were cut to [0, 1], as the model takes no others."""


class CertifyRecord(BaseModel):
    method: Literal["bounds", "smoothing"]
    version: int
    obstacle: str | None = None
    """Why bounds cannot be computed for this model."""
    smoothing: SmoothingRecord | None = None


class BoundsNotes(BaseModel):
    """The details of a piece of bounds."""

    hopeless_from: float | None = None
    """From this radius on, the most promising images were out of reach, and the others were not tried."""
    too_large: bool = False
    """Whether that was for the work that they would take."""
    checked: int = 0
    """Broken images that were bounded too, at the distance of their failure. A proof of one is an error."""
    obstacle: str | None = None
    """A reason that showed only on these images."""


def hopeless_text(notes: Sequence[BoundsNotes], largest_proved: float) -> str | None:
    """In words, where bounds were given up, if nothing was proved there."""
    given_up = {
        note.hopeless_from: note for note in notes if note.hopeless_from and note.hopeless_from > largest_proved
    }
    if not given_up:
        return None
    eps = min(given_up)
    if given_up[eps].too_large:
        return f"From eps {format_eps(eps)} on, bounds on this network would take more work than this effort allows."
    return (
        f"From eps {format_eps(eps)} on, bounds are far too loose to prove anything of this model. That is usual for "
        "deep networks that were not trained for bounds, and does not show that it can be broken."
    )


class CertifiedHeader(BaseModel):
    certify: CertifyRecord | None = None

    def certified_identity(self) -> dict[str, Any]:
        return {"certification": self.certify and self.certify.model_dump(exclude={"obstacle"})}
