"""Weigh the results by who can reach the model."""

from collections.abc import Iterator

from brinell.analysis.basics import headline_of, image_side
from brinell.analysis.risk.layout import Level, Standing, Verdict, View, ViewName, Weight
from brinell.analysis.risk.limits import WORST_FIRST, Limits
from brinell.analysis.risk.views import Outcome, is_black_box
from brinell.analysis.summary import Measured
from brinell.config import Exposure
from brinell.eps import usual_eps
from brinell.store.records import Header

DEFAULT_EXPOSURE: Exposure = "public"
ENOUGH_QUERIES = 1000
"""Per image. An outsider who fails with fewer has shown little."""
_FEWEST_KINDS, _LEAST_SHARE_OF_USUAL_EPS = 5, 0.12

WEIGHTS: dict[Exposure, dict[ViewName, Weight]] = {
    "internal": {"clean": "decides", "natural": "decides", "black-box": "noted", "white-box": "noted"},
    "partner": {"clean": "decides", "natural": "decides", "black-box": "decides", "white-box": "warns"},
    "public": {"clean": "decides", "natural": "decides", "black-box": "decides", "white-box": "decides"},
}
_WEIGHING = {
    "internal": "For internal use, clean and bad photos decide, and attacks are only noted.",
    "partner": "For partners, clean photos, bad photos and black-box attack decide, and white-box attack warns.",
    "public": "For the public, clean photos, bad photos and both kinds of attack decide.",
}


def make_verdict(header: Header, measured: Measured, outcomes: dict[ViewName, Outcome]) -> Verdict:
    exposure, limits = header.exposure or DEFAULT_EXPOSURE, Limits.of(header)
    views = []
    for name, weight in WEIGHTS[exposure].items():
        bound = name == "black-box" and name not in outcomes
        if outcome := outcomes.get("white-box" if bound else name):
            right, severe = outcome.shares()
            standing = limits.standing(right, severe)
            if "queries" in outcome.where:
                standing = _of_modest_test(outcome, outcomes["white-box"], limits)
            views.append(
                View(
                    name=name,
                    weight=weight,
                    standing=standing,
                    right=right,
                    severe=severe,
                    bound=bound,
                    **outcome.where,
                )
            )
    gaps = [*_gaps(header, measured, exposure)]
    settings = ["exposure", "floor", *(["severe_limit"] if header.costs else [])]
    return Verdict(
        level=level_of(views, gaps),
        exposure=exposure,
        floor=limits.floor,
        severe_limit=limits.severe if header.costs else None,
        assumed=[name for name in settings if getattr(header, name) is None],
        rule=_rule(header, limits, exposure, views),
        views=views,
        gaps=gaps,
    )


def _of_modest_test(black: Outcome, white: Outcome, limits: Limits) -> Standing:
    """A sample must fail beyond its interval, and few queries clear nothing. White-box stays the bound."""
    right, severe = black.shares()
    standing = limits.standing(right, severe)
    clearly_fails = right.interval[1] < limits.floor or (severe and severe.interval[0] > limits.severe)
    if standing == "fails" and black.where["sample"] and not clearly_fails:
        standing = "unsure"
    if standing == "meets" and black.where["queries"] < ENOUGH_QUERIES:
        standing = "unsure"
    return max(standing, limits.standing(*white.shares()), key=WORST_FIRST.index)


def level_of(views: list[View], gaps: list[str]) -> Level:
    deciding = {view.standing for view in views if view.weight == "decides"}
    if "fails" in deciding:
        return "high"
    if gaps or "unsure" in deciding:
        return "unproven"
    # A white-box attack that was not run has not been passed.
    only_black_box = views[-1].name == "black-box" and views[-1].weight == "decides"
    warned = any(view.weight == "warns" and view.standing != "meets" for view in views)
    return "moderate" if warned or only_black_box else "low"


def _gaps(header: Header, measured: Measured, exposure: Exposure) -> Iterator[str]:
    """A weak test can show a failure, but never its absence."""
    if measured.status == "inconclusive":
        yield "the run is inconclusive"
    if measured.train_overlap and measured.train_overlap.seen.count:
        yield "some test images were also used in training"
    if not measured.natural:
        yield "bad photos were not tested"
    elif len(measured.natural) < _FEWEST_KINDS:
        yield f"fewer than {_FEWEST_KINDS} kinds of bad photo were tested"
    if measured.adversarial is None:
        yield "no attack was run"
        return
    record, audit = measured.adversarial.attack, measured.adversarial.audit
    smallest_useful = _LEAST_SHARE_OF_USUAL_EPS * usual_eps(record.norm, image_side(header.model))
    restricted, queries = header.access != "white-box", header.queries or 0
    no_gradients = not measured.model.has_gradients or all(map(is_black_box, record.names))
    reasons = {
        "this was only a quick screen": record.effort == "quick",
        "the attack took a single step": record.only_single_step,
        "no attack used gradients": no_gradients and (exposure == "public" or not restricted),
        f"the outsider had only {queries:,} queries an image": restricted and queries < ENOUGH_QUERIES,
        "the outsider used only some attacks": restricted and "auto" not in record.names,
        "an audit broke survivors of the chosen attacks": audit and audit.significant and "auto" not in record.names,
        "the attack sought only some of the wrong answers": record.criterion in ("targeted", "evasion"),
        "eps was too small to tell": headline_of(record, header.model) < smallest_useful,
        "no attack aimed at some of the severe errors": header.unsearched,
    }
    yield from (reason for reason, applies in reasons.items() if applies)


def _rule(header: Header, limits: Limits, exposure: Exposure, views: list[View]) -> str:
    def stated(limit: float, given: float | None) -> str:
        return f"{limit * 100:g}%{' (the default)' if given is None else ''}"

    severe = f" or more than {stated(limits.severe, header.severe_limit)} of the images have a severe error"
    sentences = [
        f"A test fails if accuracy is below {stated(limits.floor, header.floor)}{severe if header.costs else ''}.",
        _WEIGHING[exposure],
        "The risk is high if a deciding test fails; unproven if its interval reaches past a limit, or the run was "
        "weak or partial; moderate if a warning test is not passed; and otherwise low.",
    ]
    if any(view.name == "natural" for view in views):
        sentences.append("Bad photos count with the worst result in the milder half of any sweep.")
    if any(view.bound for view in views):
        sentences.append("Black-box attack was not measured, so the white-box figure is used as its bound.")
    if any(view.queries for view in views):
        sentences.append(
            f"Black-box attack passes if white-box does, or else only with {ENOUGH_QUERIES:,} queries an image; "
            "on a sample it fails only beyond its interval."
        )
    if header.attack and header.access != "white-box":
        sentences.append("White-box attack was not tested, and so is not passed.")
    if header.ood or header.shifted:
        sentences.append("Unknown inputs and any shifted set are reported apart.")
    return " ".join(sentences)
