"""The verdict in three sentences, and what to do about it."""

from brinell.analysis.risk.layout import Verdict, View
from brinell.analysis.risk.limits import WORST_FIRST
from brinell.analysis.risk.verdict import ENOUGH_QUERIES
from brinell.analysis.summary import Summary
from brinell.report.attack_wording import AttackWords
from brinell.report.risk import wording
from brinell.report.wording import listed, percent, upper_first

LEVELS = {"low": "Low risk", "moderate": "Moderate risk", "unproven": "Not shown to be safe", "high": "High risk"}
_USES = {"internal": "internal use", "partner": "use by partners", "public": "use by the public"}


def verdict_sentences(summary: Summary) -> tuple[str, str, str]:
    """The judgement, the result that it rests on, and the costliest finding."""
    verdict = summary.verdict
    assumed = " (assumed, as no exposure was given)" if "exposure" in verdict.assumed else ""
    return f"{LEVELS[verdict.level]} for {_USES[verdict.exposure]}{assumed}.", _reason(summary), _costliest(summary)


def place(summary: Summary, view: View) -> str:
    if view.kind is not None and view.strength is not None:
        return wording.sweep_place(summary, view.kind, view.strength)
    if view.eps is None:
        return "on untouched images"
    bound = " (the bound for black-box attack, which was not measured)" if view.bound else ""
    sample = " on a sample" if view.sample else ""
    return f"under {'white-box' if view.bound else view.name} attack {wording.eps_place(view.eps)}{bound}{sample}"


def _weakest(verdict: Verdict) -> View:
    """The view that settles the level. One measured on every image comes before a sample or a bound."""
    counted = [
        v for v in verdict.views if v.weight == "decides" or (v.weight == "warns" and verdict.level == "moderate")
    ]
    return min(reversed(counted), key=lambda v: (WORST_FIRST.index(v.standing), v.bound or v.sample, v.right.rate))


def _reason(summary: Summary) -> str:
    verdict = summary.verdict
    if verdict.level == "unproven" and verdict.gaps:
        return f"No deciding test failed, but {listed(verdict.gaps)}."
    view = _weakest(verdict)
    right, severe, where = view.right, view.severe, place(summary, view)
    most, least = (
        ("", "")
        if view.eps is None
        else ("at most " * bool(right.count), "at least " * (view.name == "white-box" or view.bound))
    )
    accuracy = f"{most}{right.count:,} of {right.total:,} images are right ({percent(right.rate)})"
    floor = f"{'the default' if 'floor' in verdict.assumed else 'your'} floor of {verdict.floor * 100:g}%"
    if view.queries and view.standing == "unsure":
        return f"{upper_first(where)}, {accuracy}, but so few images or queries settle nothing about {floor}."
    if right.rate < verdict.floor:
        return f"{upper_first(where)}, {accuracy}, below {floor}."
    if severe is None or verdict.severe_limit is None:
        figures, limits = accuracy, floor
    else:
        grave = f"{least}{severe.count:,} of {severe.total:,} get a severe error ({percent(severe.rate)})"
        limit = (
            f"{'the default' if 'severe_limit' in verdict.assumed else 'your'} limit of {verdict.severe_limit * 100:g}%"
        )
        if view.standing == "fails":
            return f"{upper_first(where)}, {grave}, above {limit}."
        figures, limits = f"{accuracy} and {grave}", f"{floor} and {limit}"
    if view.standing == "unsure":
        return f"{upper_first(where)}, {figures}, which with so few images is too close to {limits}."
    return f"Even {where}, {figures}, within {limits}."


def _costliest(summary: Summary) -> str:
    """An attack's errors lead, unless attacks are only noted."""
    attack, natural = wording.attack_sentence(summary), wording.natural_sentence(summary)
    broken = AttackWords(summary, summary.adversarial).sentence if summary.adversarial else None
    order = (natural, attack) if summary.verdict.exposure == "internal" else (attack, natural, broken)
    return next(filter(None, order), wording.clean_sentence(summary))


def next_steps(summary: Summary) -> list[str]:
    verdict, steps = summary.verdict, []
    weighed = [view for view in verdict.views if view.weight != "noted"]
    failed = {view.name: view for view in weighed if view.standing == "fails"}
    if "clean" in failed:
        steps.append("Improve the model on untouched images first, starting with its weakest classes.")
    if failed.keys() & {"white-box", "black-box"}:
        steps.append(
            "Limit who can query the model and see its weights, or train it on attacked images (brinell harden), "
            "which costs clean accuracy and leaves some weakness; then test again."
        )
    limit, errors = verdict.severe_limit, wording.headline_errors(summary)
    if limit is not None and any(view.severe and view.severe.rate > limit for view in failed.values()):
        worst = errors.worst if errors and failed.keys() & {"white-box", "black-box"} else None
        example = f", such as {wording.confusion_text(worst)}" if worst else ""
        steps.append(f"Add a second check before acting on an answer that could be a severe error{example}.")
    if verdict.gaps:
        steps.append(f"Test again before relying on this run, as {listed(verdict.gaps)}.")
    if summary.shifted and summary.shifted.verdict.level == "high" != verdict.level:
        steps.append(f"Train on images like the shifted set, where the risk is high. {_reason(summary.shifted)}")
    if not failed and any(view.standing == "unsure" and not view.queries for view in weighed):
        steps.append(f"Test more than these {summary.clean.total:,} images, so that the intervals clear your limits.")
    if any(
        (view.bound and view.standing != "meets") or (view.queries and view.standing == "unsure") for view in weighed
    ):
        steps.append(f"Measure what a patient outsider gets from queries alone: add --queries {ENOUGH_QUERIES}.")
    if summary.errors.costs is None:
        steps.append("Grade the confusions from 1 to 5 and pass them with --costs, so that severe errors are sought.")
    if verdict.assumed:
        flags = listed([f"--{name.replace('_', '-')}" for name in verdict.assumed])
        steps.append(f"Agree on the worst case that you accept, and give {flags} in place of the defaults.")
    return steps
