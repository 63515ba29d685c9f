"""What the checklist and the list of gaps say about proof."""

from brinell.analysis.certified.layout import CertifiedFigures
from brinell.eps import format_eps

_ONLY_UPPER = "so accuracy under attack is only an upper bound"


def certification_answer(figures: CertifiedFigures) -> tuple[bool, str]:
    if figures.smoothed and figures.smoothed.curve[1].certified:
        return True, "Smoothing proved a lower bound in L2, for the smoothed classifier and not for this model."
    if figures.certified is None:
        advice = "Smoothing proved no radius" if figures.smoothed else "No lower bound was proved"
        return False, f"{advice}, {_ONLY_UPPER}{'' if figures.smoothed else ': add --certify'}."
    proved = [point.eps for point in figures.certified.curve if point.eps and point.certified]
    if proved and figures.certified.proved_by:
        return True, f"Bounds proved a lower bound on accuracy, up to eps {format_eps(max(proved))}."
    return False, f"Bounds were asked for and proved nothing, {_ONLY_UPPER}."


def certified_gaps(figures: CertifiedFigures) -> list[str]:
    bounds, left = figures.certified, "an image that survived this search may still be breakable"
    if figures.smoothed:
        return [f"Proof about the model without smoothing: {left}."]
    if bounds and bounds.obstacle:
        return [f"Proof of robustness, as {bounds.obstacle}: {left}."]
    if bounds and bounds.proved_by:
        return ["Images that were neither certified nor broken: they may be either."]
    return [f"Proof of robustness: {left}."]
