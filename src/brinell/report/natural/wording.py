"""Bad photos in words."""

from brinell.analysis.natural.layout import Sweep, SweepPoint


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
