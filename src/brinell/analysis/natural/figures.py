"""Compute the figures of bad photos."""

from typing import Literal

import numpy as np

from brinell.analysis.natural.knee import find_knee
from brinell.analysis.natural.layout import NaturalFigures, Sweep, SweepPoint
from brinell.analysis.statistics import accuracy_of
from brinell.store.run import Array, Run


def natural_figures(run: Run, right: Array) -> NaturalFigures:
    return NaturalFigures(natural={kind: _sweep(run, kind, right) for kind in run.header.natural})


def natural_gaps(run: Run) -> list[str]:
    """What was not tested."""
    if not run.header.natural:
        return ["Bad photos (left out by --only)."]
    return ["Kinds of bad photo other than brightness, blur, occlusion, JPEG and noise."]


def _sweep(run: Run, kind: str, clean: Array) -> Sweep:
    record = run.header.natural[kind]
    right = {0.0: clean} | dict(zip(record.strengths, run.clean.labels == run.natural[kind].T, strict=True))
    directions: dict[Literal["down", "up"], list[float]] = {
        "down": sorted((strength for strength in right if strength <= 0), reverse=True),
        "up": sorted(strength for strength in right if strength >= 0),
    }
    knees = {
        direction: find_knee(strengths, np.stack([right[strength] for strength in strengths], 1))
        for direction, strengths in directions.items()
        if len(strengths) > 1
    }
    return Sweep(
        title=record.title,
        unit=record.unit,
        curve=[SweepPoint(strength=strength, **accuracy_of(right[strength])) for strength in sorted(right)],
        knee=min((knee for knee in knees.values() if knee is not None), key=abs, default=None),
        knees=knees,
    )
