"""Each figure of a run as one number per image, so that two runs can be paired."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from brinell.analysis.basics import attack_eps, attacked_images, right_when_clean
from brinell.analysis.certified.figures import proved_radii
from brinell.analysis.comparison.layout import Group
from brinell.analysis.natural.severities import right_by_severity
from brinell.analysis.outsider.tried import tried_by_access
from brinell.analysis.risk.errors import Grader
from brinell.analysis.statistics import share_beneath
from brinell.analysis.unknown.scores import scores_of
from brinell.eps import format_eps, within
from brinell.store.certified_records import SMOOTHED_ANSWER, SMOOTHED_RADIUS
from brinell.store.natural_records import usual_text
from brinell.store.run import Array, Run
from brinell.store.unknown_records import SOFTMAX


@dataclass(frozen=True)
class Reading:
    title: str
    group: Group
    values: Array
    """From 0 to 1, and NaN for an image that does not count. Their mean is the figure."""
    describe: Callable[[int], str] | None = None
    """One image's result in words, where it is a plain yes or no."""
    is_failure: bool = False
    """Whether a rise is bad."""
    leading: bool = False
    dataset: str = ""
    key: object = None
    """What two runs pair it by, where titles may repeat or change."""
    on_known: Array | None = None
    """For an AUROC: the same figure as one number per test image, which is its other source of chance."""


def readings(run: Run, *, aimed: bool) -> dict[object, Reading]:
    """`aimed` says whether to count what the searches for severe errors found."""
    right = right_when_clean(run)
    found = [
        Reading("Clean accuracy", "clean", right, _answers(run, run.clean.predictions), leading=True),
        *_attack(run, right),
        *_outsiders(run),
        *_certified(run),
        *_severe(run, aimed),
        *_natural(run),
        *_unknown(run),
    ]
    return {reading.key or reading.title: reading for reading in found}


def _answers(run: Run, predictions: Array) -> Callable[[int], str]:
    return lambda position: run.class_name(predictions[position])


def _attack(run: Run, right: Array) -> Iterator[Reading]:
    if run.header.attack is None or run.attacks is None:
        return
    distances, attacked = run.attacks.distances, attacked_images(run)

    def describe(position: int) -> str:
        return f"broken at {format_eps(distances[position])}" if np.isfinite(distances[position]) else "not broken"

    for eps in run.header.attack.eps:
        broken, at, usual = within(distances, eps), format_eps(eps), eps == attack_eps(run)
        yield Reading(f"Accuracy under attack at {at}", "attack", right & ~broken, leading=usual)
        success = np.where(attacked, broken, np.nan)
        yield Reading(f"Attack success at {at}", "attack", success, describe, is_failure=True, leading=usual)


def _outsiders(run: Run) -> Iterator[Reading]:
    """Those that attacked a sample. With less than white-box access, the run's own curve is an outsider's too."""
    for access, tried in tried_by_access(run).items():
        if access != run.header.access:
            success = np.full(len(run.clean.labels), np.nan)
            success[tried.positions] = np.where(tried.attacked, np.isfinite(tried.needed), np.nan)
            yield Reading(f"Attack success with {access} only", "black-box", success, is_failure=True)


def _certified(run: Run) -> Iterator[Reading]:
    record, measures = run.header.certify, run.measures
    if record and record.smoothing:
        for radius in record.smoothing.radii:
            held = (measures[SMOOTHED_ANSWER] == run.clean.labels) & (measures[SMOOTHED_RADIUS] >= radius)
            title = f"Certified accuracy at {format_eps(radius)}, smoothed with sigma {record.smoothing.sigma:g}"
            yield Reading(title, "certified", held)
    elif record and run.header.attack:
        proved = proved_radii(run)
        for eps in run.header.attack.eps:
            title = f"Certified accuracy at {format_eps(eps)}"
            yield Reading(title, "certified", proved >= eps, leading=eps == attack_eps(run))


def _severe(run: Run, aimed: bool) -> Iterator[Reading]:
    if run.header.costs is None:
        return
    grader = Grader(run)

    def reading(where: str, answers: Array, *, leading: bool) -> Reading:
        severe = np.asarray(grader.severe(answers))
        return Reading(f"Severe errors {where}", "severe", severe, _answers(run, answers), True, leading)

    yield reading("when clean", run.clean.predictions, leading=run.header.attack is None)
    for eps in run.header.attack.eps if run.header.attack else ():
        answers = grader.gravest(eps) if aimed else grader.nearest(eps)
        yield reading(f"under attack at {format_eps(eps)}", answers, leading=eps == attack_eps(run))
    if spoilt := [grader.severe(answers) for kind in run.header.natural for answers in grader.sweep(kind).values()]:
        yield Reading("Severe errors on bad photos", "severe", np.array(spoilt).mean(0), is_failure=True)


def _natural(run: Run) -> Iterator[Reading]:
    labels, grader = run.clean.labels, Grader(run)
    points = [
        Reading(
            f"{sweep.title}, {usual_text(kind, strength)}",
            "natural",
            answers == labels,
            _answers(run, answers),
            key=(kind, strength),
        )
        for kind, sweep in run.header.natural.items()
        for strength, answers in grader.sweep(kind).items()
    ]
    if points:
        # A small loss in every sweep shows here long before it does at any one strength.
        yield Reading(
            "Mean accuracy on bad photos", "natural", np.mean([point.values for point in points], 0), leading=True
        )
    yield from points
    if record := run.header.severities:
        for title, column in zip(record.titles.values(), right_by_severity(run, record).mean(2).T, strict=True):
            yield Reading(f"{title}, the severities of {record.standard}", "natural", column)


def _unknown(run: Run) -> Iterator[Reading]:
    # A label alone shows no confidence.
    for name in run.ood if run.header.access != "labels" else ():
        known, unknown = scores_of(run, SOFTMAX), scores_of(run, SOFTMAX, name)
        accepted = -unknown >= special.logit(run.header.confidence)
        real = not run.header.ood_generated
        describe = _confident_answers(run, name) if real else None
        yield Reading(f"Acceptance of {name}", "ood", accepted, describe, is_failure=True, leading=real, dataset=name)
        on_known = 1 - share_beneath(known, unknown)
        yield Reading(f"AUROC on {name}", "ood", share_beneath(unknown, known), dataset=name, on_known=on_known)


def _confident_answers(run: Run, dataset: str) -> Callable[[int], str]:
    answers = run.ood[dataset]
    return lambda at: f"{run.class_name(answers.predictions[at])}, {special.expit(answers.log_odds[at]):.1%} sure"
