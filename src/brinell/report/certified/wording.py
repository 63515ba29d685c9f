"""This part's findings in words, for the page and the terminal."""

from brinell.analysis.basics import image_side
from brinell.analysis.certified.layout import Certified, SmoothedAccuracy
from brinell.analysis.summary import Summary
from brinell.eps import format_eps, headline_eps
from brinell.report.wording import listed, percent

_STAGES = {
    "intervals": "intervals",
    "linear": "linear bounds",
    "slopes": "optimised slopes",
    "joint": "joint bounds",
    "splits": "splitting",
}


def sentences(summary: Summary) -> list[str]:
    if summary.smoothed:
        return [_smoothed_sentence(summary.smoothed, summary.clean.total)]
    return _bound_sentences(summary, summary.certified) if summary.certified else []


def _bound_sentences(summary: Summary, bounds: Certified) -> list[str]:
    if bounds.obstacle:
        return [f"Nothing is certified: bounds cannot be computed for this model, as {bounds.obstacle}."]
    if bounds.contradictions or summary.adversarial is None:
        return ["Nothing is certified: a proof contradicts an attack."]
    proved = {point.eps: point for point in bounds.curve if point.eps and point.certified and bounds.proved_by}
    if not proved:
        return [bounds.given_up or "Bounds certified no image at any eps above 0."]
    eps = headline_eps(proved, summary.adversarial.attack.norm, image_side(summary.model))
    attacked = next(point for point in summary.adversarial.curve if point.eps == eps)
    band = (
        f"Certified: at eps {format_eps(eps)}, accuracy under any attack is at least {percent(proved[eps].accuracy)} "
        f"({proved[eps].certified:,} of {summary.clean.total:,} images) and at most {percent(attacked.accuracy)}."
    )
    return [band, *filter(None, [bounds.given_up])]


def _smoothed_sentence(smoothed: SmoothedAccuracy, total: int) -> str:
    sigma, clean = smoothed.settings.sigma, smoothed.curve[0]
    point = min(smoothed.curve[1:], key=lambda point: abs(point.eps - 2 * sigma))
    return (
        f"Smoothed with noise of sigma {sigma:g}, which makes it another classifier, the model is right on "
        f"{percent(clean.accuracy)}, abstains on {percent(smoothed.abstained / total)}, and is certified on at least "
        f"{percent(point.accuracy)} within L2 radius {point.eps:g}."
    )


def stages(bounds: Certified) -> str:
    """Which stage proved how many images."""
    return listed([f"{count:,} by {_STAGES[stage]}" for stage, count in bounds.proved_by.items()])
