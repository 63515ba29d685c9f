"""Figures in words, shared by the page and the terminal."""

from dataclasses import dataclass

from brinell.analysis.statistics import Interval
from brinell.analysis.summary import CurvePoint, Summary, Sweep, SweepPoint
from brinell.eps import format_eps, within
from brinell.store.records import ModelRecord

# The radii that the literature quotes for small and for large images.
_SMALL_IMAGE_SIDE, _SMALL_IMAGE_EPS, _LARGE_IMAGE_EPS = 100, 8 / 255, 4 / 255


@dataclass(frozen=True)
class Finding:
    anchor: str
    title: str
    figure: str
    sentence: str
    qualifier: str = ""


def percent(share: float | None) -> str:
    """Only exactly none and exactly all read as 0% and 100%."""
    if share is None:
        return "undefined"
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def span(interval: Interval | None) -> str:
    return f"{interval[0] * 100:.1f} to {interval[1] * 100:.1f}" if interval else ""


def distance_text(distance: float) -> str:
    return f"{distance * 255:.3g}/255"


def strength_text(kind: str, strength: float) -> str:
    if strength == 0:
        return "none"
    forms = {
        "brightness": f"{strength:+.0%}",
        "gaussian_blur": f"{strength:g} px",
        "occlusion": f"{strength:.0%}",
        "jpeg": f"quality {100 - strength:g}",
    }
    return forms.get(kind, f"{strength:g}")


def knee_text(kind: str, sweep: Sweep) -> str:
    strengths = [point.strength for point in sweep.curve]
    first = strengths.index(0)
    texts = [
        strength_text(kind, knee)
        if knee
        else f"before {strength_text(kind, strengths[first + (1 if direction == 'up' else -1)])}"
        for direction, knee in sweep.knees.items()
        if knee is not None
    ]
    return " and ".join(texts) or "none in range"


def worst_point(sweep: Sweep) -> SweepPoint:
    return min((point for point in sweep.curve if point.strength), key=lambda point: point.correct)


def findings(summary: Summary) -> list[Finding]:
    clean = summary.clean
    sentence = f"The model is right on {clean.correct:,} of {clean.total:,} untouched images."
    found = [Finding("baseline", "Clean accuracy", percent(clean.accuracy), sentence)]
    if summary.adversarial:
        found.append(_under_attack(summary, summary.adversarial.curve))
    if summary.natural:
        kind, sweep = min(summary.natural.items(), key=lambda entry: worst_point(entry[1]).correct)
        worst = worst_point(sweep)
        sentence = (
            f"{sweep.title} at {strength_text(kind, worst.strength)} leaves {worst.correct:,} of {worst.total:,} "
            "right, the fewest of any perturbation tried."
        )
        found.append(Finding("natural", "Accuracy on bad photos", percent(worst.accuracy), sentence, "down to"))
    if summary.ood:
        name, unknown = max(summary.ood.items(), key=lambda entry: entry[1].confident.rate)
        sentence = (
            f"{unknown.confident.count:,} of {unknown.confident.total:,} images from {name} belong to no class, "
            f"yet get one with at least {unknown.threshold * 100:g}% confidence."
        )
        found.append(Finding("unknown", "Unknown inputs accepted", percent(unknown.confident.rate), sentence))
    return found


def _under_attack(summary: Summary, curve: list[CurvePoint]) -> Finding:
    usual = _SMALL_IMAGE_EPS if min(summary.model.input[1:]) < _SMALL_IMAGE_SIDE else _LARGE_IMAGE_EPS
    searched = [point for point in curve if point.eps] or curve
    point = next((point for point in reversed(searched) if within(point.eps, usual)), searched[0])
    sentence = (
        f"Changing each pixel by up to {format_eps(point.eps)} of its range breaks {point.broken:,} of the "
        f"{summary.clean.correct:,} right answers ({percent(point.asr)})."
        if summary.clean.correct
        else "No image was right when clean, so there was nothing to attack."
    )
    return Finding("adversarial", "Accuracy under attack", percent(point.accuracy), sentence, "at most")


def input_text(model: ModelRecord) -> str:
    channels, height, width = model.input
    steps = [f"{name} {', '.join(f'{value:g}' for value in values)}" for name, values in _normalisation(model)]
    return "; ".join(
        [f"{height}x{width} {'grey' if channels == 1 else 'colour'}", model.resizing, *(steps or ["pixels in [0, 1]"])]
    )


def _normalisation(model: ModelRecord) -> list[tuple[str, tuple[float, ...]]]:
    return [(name, values) for name, values in (("mean", model.mean), ("std", model.std)) if values]
