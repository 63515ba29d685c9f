"""What an eps is: how it is typed, how it is shown, and what lies within it."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

from brinell.errors import InputError

# Adding eps to a float32 pixel rounds, so a step of exactly eps measures slightly more than eps.
ROUNDING = 1e-7
SMALLEST_EPS = 1e-6
MOST_EPS_VALUES = 256


def within(distance: Any, eps: Any) -> Any:
    """The one definition of "within eps", for numbers, arrays and tensors."""
    return distance <= eps + ROUNDING


def floor_to_level(eps: float) -> float:
    """The largest whole number of 8-bit levels within eps."""
    return math.floor((eps + ROUNDING) * 255) / 255


def parse_eps(value: object) -> float:
    """Read one L-inf radius, given as a number or as a fraction such as "8/255"."""
    top, slash, bottom = str(value).partition("/")
    try:
        eps = float(value) if isinstance(value, numbers.Real) else float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"Cannot read eps {value!r}: write a number or a fraction, such as 8/255.") from None
    if 1 < eps <= 255:
        raise InputError(f"eps {value} is beyond the pixel range of 0 to 1: did you mean {eps:g}/255?")
    if not (eps == 0 or SMALLEST_EPS <= eps <= 1):
        raise InputError(f"eps {value} is out of range: use 0, or {SMALLEST_EPS:g} to 1, such as 8/255.")
    return eps


def parse_grid(values: Any) -> tuple[float, ...]:
    """Read one radius or several, and sort them."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    parts = [part for value in values for part in (value.split(",") if isinstance(value, str) else [value])]
    if not 0 < len(parts) <= MOST_EPS_VALUES:
        raise InputError(f"Give between 1 and {MOST_EPS_VALUES} eps values, such as 1/255,2/255.")
    return tuple(sorted({parse_eps(part) for part in parts}))


def format_eps(eps: float) -> str:
    """Write a radius as people quote it: "8/255" or "0.1"."""
    levels = eps * 255
    if eps != round(eps, 3) and math.isclose(levels, round(levels, 3), rel_tol=1e-6):
        return f"{round(levels, 3):g}/255"
    return f"{eps:.4g}"
