"""What an eps is: how it is typed, how it is shown, and what lies within it."""

import math
import numbers
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from brinell.errors import InputError

# Adding eps to a float32 pixel rounds, so a step of exactly eps measures slightly more than eps.
ROUNDING = 1e-7
SMALLEST_EPS = 1e-6
LARGEST_EPS = 1e8
MOST_EPS_VALUES = 256

NormName = Literal["linf", "l2", "l1"]


class Scale(NamedTuple):
    """The radii that make sense in one norm."""

    title: str
    grid: tuple[float, ...]
    usual: tuple[float, float]
    """What the literature quotes for small and for large images."""
    tiny: float
    """A largest radius below this was probably meant for L-inf."""


SCALES: dict[str, Scale] = {
    "linf": Scale("L-inf", (*(level / 255 for level in (0.25, 0.5, 1, 2, 4, 8)), 0.05, 0.1), (8 / 255, 4 / 255), 0),
    "l2": Scale("L2", (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5), (0.5, 3), 0.1),
    "l1": Scale("L1", (1, 2, 4, 8, 12, 25, 60, 100), (12, 60), 0.5),
}
_SMALL_IMAGE_SIDE = 100


def within(distance: Any, eps: Any) -> Any:
    """The one definition of "within eps", for numbers, arrays and tensors."""
    return distance <= eps + ROUNDING


def floor_to_level(eps: float) -> float:
    """The largest whole number of 8-bit levels within eps."""
    return math.floor((eps + ROUNDING) * 255) / 255


def usual_eps(norm: str, side: int) -> float:
    return SCALES[norm].usual[side >= _SMALL_IMAGE_SIDE]


def headline_eps(grid: Iterable[float], norm: str, side: int) -> float:
    """The usual radius for images of this size, or the nearest smaller one in the grid."""
    usual = usual_eps(norm, side)
    searched = sorted(eps for eps in grid if eps) or [0.0]
    return next((eps for eps in reversed(searched) if within(eps, usual)), searched[0])


def tiny_eps_note(grid: Iterable[float], norm: str) -> str | None:
    scale, largest = SCALES[norm], max(grid)
    if not 0 < largest < scale.tiny:
        return None
    return (
        f"eps {format_eps(largest)} is tiny for {scale.title}, where it limits the whole image and not each pixel: "
        f"{scale.usual[0]:g} is usual at 32 px, and {scale.usual[1]:g} at 224 px."
    )


def parse_eps(value: Any, norm: str = "linf") -> float:
    """Read one radius, given as a number or as a fraction such as "8/255"."""
    value = value.tolist() if hasattr(value, "tolist") else value
    top, slash, bottom = str(value).partition("/")
    try:
        eps = float(value) if isinstance(value, numbers.Real) else float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"Cannot read eps {value!r}: write a number or a fraction, such as 8/255.") from None
    if norm == "linf" and 1 < eps <= 255:
        raise InputError(f"eps {value} is beyond the pixel range of 0 to 1: did you mean {eps:g}/255?")
    largest, usual = 1 if norm == "linf" else LARGEST_EPS, format_eps(SCALES[norm].usual[0])
    if not (eps == 0 or SMALLEST_EPS <= eps <= largest):
        raise InputError(f"eps {value} is out of range: use 0, or {SMALLEST_EPS:g} to {largest:g}, such as {usual}.")
    return eps


def parse_grid(values: Any, norm: str = "linf") -> tuple[float, ...]:
    """Read one radius or several, and sort them."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    parts = [part for value in values for part in (_split(value) if isinstance(value, str) else [value])]
    if not 0 < len(parts) <= MOST_EPS_VALUES:
        raise InputError(f"Give between 1 and {MOST_EPS_VALUES} eps values, such as 1/255,2/255.")
    return tuple(sorted({parse_eps(part, norm) for part in parts}))


def _split(radii: str) -> list[str]:
    """Where semicolons part the radii, a comma is a decimal mark."""
    if ";" not in radii and re.search(r"^0,\d+$|,0\d", radii.strip()):
        raise InputError(f"eps {radii} seems to have a decimal comma: write 0.5 for a half, or 0;5 for two radii.")
    return radii.replace(",", ".").split(";") if ";" in radii else radii.split(",")


def format_eps(eps: float) -> str:
    """Write a radius as people quote it: "8/255" or "0.1"."""
    levels = eps * 255
    if eps != round(eps, 3) and math.isclose(levels, round(levels, 3), rel_tol=1e-6):
        return f"{round(levels, 3):g}/255"
    return f"{eps:.4g}" if eps < 1000 else f"{eps:.0f}"
