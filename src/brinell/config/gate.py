"""The limits that a release must keep."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeInt, ValidationInfo

from brinell.config.fields import COUNT, SHARE, Flag, Options, flag_of, several
from brinell.errors import InputError

Placed = tuple[tuple[str, float], ...]
"""Limits, each with the eps, kind or set that it is for. That is empty where none was named."""


def _number(value: Any) -> float:
    """NaN for anything else."""
    text = str(value).strip()
    try:
        return float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text)
    except ValueError:
        return math.nan


def _share(value: Any, info: ValidationInfo) -> float | None:
    if value is not None and not 0 <= _number(value) <= 1:
        raise InputError(f"{flag_of(info.field_name)} cannot be {value!r}: give a share, such as 0.45 or 45%.")
    return None if value is None else _number(value)


def _placed(value: Any) -> list[tuple[str, Any]]:
    """Accept a value, "place=value", several of those, and a table of values by place."""
    if isinstance(value, Mapping):
        return [(str(place).strip(), each) for place, given in value.items() for each in several(given)]
    if isinstance(value, list | tuple):
        # A pair is how a limit is held and stored.
        pairs = [{item[0]: item[1]} if isinstance(item, list | tuple) and len(item) == 2 else item for item in value]
        return [entry for item in pairs for entry in _placed(item)]
    parts = [part.rpartition("=") for part in str(value).split(",")]
    return [(place.strip(), given.strip()) for place, _, given in parts]


def _shares(value: Any, info: ValidationInfo) -> list[tuple[str, float | None]]:
    return [(place, _share(given, info)) for place, given in _placed(value)]


def _strengths(value: Any, info: ValidationInfo) -> list[tuple[str, float]]:
    limits = [(kind, _number(given)) for kind, given in _placed(value)]
    if not all(kind and strength and math.isfinite(strength) for kind, strength in limits):
        raise InputError(
            f"{flag_of(info.field_name)} needs a kind of bad photo and a strength other than 0: "
            "write it like gaussian_blur=1.5."
        )
    return limits


def _folder(run: Any) -> Any:
    """What evaluate returned stands for its folder."""
    return getattr(run, "folder", None) or run


_AtEps = Annotated[Placed, BeforeValidator(_shares), Flag("EPS=SHARE", repeats=True)]


class LimitOptions(Options):
    min_clean_accuracy: Annotated[float | None, BeforeValidator(_share), SHARE] = None
    """The gate fails below this clean accuracy."""
    min_robust_accuracy: _AtEps = ()
    """The gate fails below this accuracy under attack, as in 2/255=0.45. A share alone is for the usual eps."""
    max_attack_success: _AtEps = ()
    """The gate fails above this attack success rate, as in 2/255=0.3. A share alone is for the usual eps."""
    min_knee: Annotated[Placed, BeforeValidator(_strengths), Flag("KIND=STRENGTH", repeats=True)] = ()
    """The gate fails if a sweep's knee comes before this strength, as in gaussian_blur=1.5 or brightness=-0.2."""
    max_severe_errors: _AtEps = ()
    """The gate fails above this share of images with a severe error; eps 0 is for clean images.
    A share alone is for those and for the usual eps. It needs the costs."""
    max_ood_acceptance: Annotated[Placed, BeforeValidator(_shares), Flag("SET=SHARE", repeats=True)] = ()
    """The gate fails above this share of unknown inputs given a confident answer. A share alone is for every set."""
    max_regressed_cases: Annotated[NonNegativeInt | None, COUNT] = None
    """The gate fails if more of the library's fixed cases than this fail again. It needs --cases."""


class GateOptions(LimitOptions):
    baseline: Annotated[Path | None, BeforeValidator(_folder), Flag("RUN", names="paths")] = None
    """An earlier run on the same images. The gate fails on any significant worsening."""


REPORT_OPTIONS = ("costs", "encoding", "exposure", "floor", "severe_limit", *GateOptions.model_fields)
"""The options that can be applied to a stored run."""
