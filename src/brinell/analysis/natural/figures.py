"""Compute the figures of bad photos."""

import numpy as np

from brinell.analysis.basics import right_when_clean
from brinell.analysis.natural.knee import find_knee, knee_range
from brinell.analysis.natural.layout import (
    Absurd,
    AbsurdPrediction,
    Direction,
    FloorCrossing,
    NaturalFigures,
    Sweep,
    SweepPoint,
)
from brinell.analysis.natural.severities import corruption_error
from brinell.analysis.statistics import accuracy_of, share_of
from brinell.errors import some
from brinell.store.natural_records import SLIGHT_CHANGE, SLIGHT_FLIPS, Flip, usual_text
from brinell.store.run import Array, Run

_MOST_LISTED = 50


def natural_figures(run: Run) -> NaturalFigures:
    right = right_when_clean(run)
    return NaturalFigures(
        natural={kind: _sweep(run, kind, right) for kind in run.header.natural},
        absurd=_absurd(run, right),
        corruption_error=corruption_error(run),
    )


def natural_gaps(run: Run) -> list[str]:
    """What was not tested."""
    header, left = run.header, run.header.natural_left_out
    if not header.natural:
        return ["Bad photos (left out by --only)."]
    gaps = ["Real bad photos: the perturbations are simulated."]
    if left is None:
        gaps.append(f"Kinds of bad photo other than {', '.join(sweep.title for sweep in header.natural.values())}.")
    elif left:
        gaps.append(f"Other kinds of bad photo: {some(left)} (add --corruptions all).")
    return gaps


def _sweep(run: Run, kind: str, clean: Array) -> Sweep:
    header, record = run.header, run.header.natural[kind]
    right = {0.0: clean} | dict(zip(record.strengths, run.clean.labels == run.natural[kind].T, strict=True))
    texts = dict(zip(record.strengths, record.texts, strict=False))
    points = {
        strength: SweepPoint(
            strength=strength, text=texts.get(strength, usual_text(kind, strength)), **accuracy_of(row)
        )
        for strength, row in sorted(right.items())
    }
    both: dict[Direction, list[float]] = {
        "down": [strength for strength in reversed(points) if strength <= 0],
        "up": [strength for strength in points if strength >= 0],
    }
    ways = {way: strengths for way, strengths in both.items() if len(strengths) > 1}
    tables = {way: np.stack([right[strength] for strength in strengths], 1) for way, strengths in ways.items()}
    knees = {way: find_knee(ways[way], tables[way]) for way in ways}
    return Sweep(
        title=record.title,
        unit=record.unit,
        curve=[*points.values()],
        knee=min((knee for knee in knees.values() if knee is not None), key=abs, default=None),
        knees=knees,
        knee_ranges={way: knee_range(ways[way], tables[way], header.seed) for way in ways},
        below_floor={way: _crossing([points[s] for s in ways[way]], header.floor) for way in ways if header.floor},
    )


def _crossing(outwards: list[SweepPoint], floor: float) -> FloorCrossing | None:
    last_above = None
    for point in outwards:
        if point.accuracy < floor:
            return FloorCrossing(strength=point.strength, last_above=last_above, certain=point.interval[1] < floor)
        last_above = point.strength
    return None


def _absurd(run: Run, right: Array) -> Absurd | None:
    header = run.header
    # The first version did not look for them, and a label alone shows no confidence.
    if not (header.natural and header.natural_version > 1 and right.any()) or header.access == "labels":
        return None
    flips = {position: Flip.model_validate_json(row) for position, row in run.blobs.get(SLIGHT_FLIPS, {}).items()}
    sure = [position for position, flip in flips.items() if right[position] and flip.confidence >= header.confidence]
    examples = [
        AbsurdPrediction(
            position=position,
            image=run.clean.names[position],
            label=run.class_name(run.clean.labels[position]),
            prediction=run.class_name(flips[position].prediction),
            **flips[position].model_dump(exclude={"prediction"}),
        )
        for position in sorted(sure, key=lambda position: -flips[position].confidence)[:_MOST_LISTED]
    ]
    images = share_of(np.isin(np.flatnonzero(right), sure))
    return Absurd(confidence=header.confidence, largest_change=SLIGHT_CHANGE, images=images, examples=examples)
