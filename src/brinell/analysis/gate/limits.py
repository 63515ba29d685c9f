"""Hold a run's figures against the user's limits."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from brinell.analysis.basics import headline_of
from brinell.analysis.gate.layout import GateCheck, Status
from brinell.analysis.natural.knee import LEAST_LOSS
from brinell.analysis.risk.verdict import ENOUGH_QUERIES
from brinell.analysis.summary import CurvePoint, Summary
from brinell.config.fields import flag_of
from brinell.eps import format_eps, parse_eps
from brinell.errors import InputError, printable, some
from brinell.store.natural_records import usual_text
from brinell.store.records import Header

Judge = Callable[[Summary], GateCheck]


def judges(header: Header) -> list[Judge]:
    """One for each limit. The header alone shows whether a figure is measured, so this can refuse before a run."""
    return [*_of_accuracy(header), *_of_knees(header), *_of_costs(header), *_of_unknown(header), *_of_cases(header)]


def _share(name: str, count: int, total: int, limit: float, *, least: bool) -> GateCheck:
    rate = count / total
    kept = rate >= limit if least else rate <= limit
    relation = "within" if kept else "below" if least else "above"
    message = f"{name}: {count:,} of {total:,} ({rate:.1%}), {relation} the limit of {limit * 100:g}%."
    return GateCheck(name=name, status="passed" if kept else "failed", message=message, value=rate, limit=limit)


def undecided(check: GateCheck, reason: str | None) -> GateCheck:
    """A failure that was found stands, however weak the test."""
    update = {"status": "inconclusive", "message": f"{check.message} But {reason}."}
    return check.model_copy(update=update) if reason and check.status == "passed" else check


def too_weak(header: Header) -> str | None:
    """Why the images that survived this attack cannot be called robust."""
    if header.attack is None:
        return None
    if header.attack.only_single_step:
        return "a single step is no robustness figure: add auto to --attacks"
    if header.attack.effort == "quick":
        return "a quick screen has no restarts and no audit: evaluate with the standard effort"
    if header.access != "white-box" and (header.queries or 0) < ENOUGH_QUERIES:
        return f"the attack had only {header.queries:,} queries an image: evaluate with --queries {ENOUGH_QUERIES}"
    return None


def _column(header: Header, option: str, place: str) -> int:
    """Where an eps is in the curve."""
    attack, flag = header.attack, flag_of(option)
    if attack is None:
        raise InputError(f"{flag} needs a run that attacks: add adversarial to --only, or drop the limit.")
    usual = headline_of(attack, header.model)
    wanted, searched = format_eps(parse_eps(place, attack.norm) if place else usual), [*map(format_eps, attack.eps)]
    if wanted not in searched:
        raise InputError(
            f"{flag} is for eps {wanted}, which the run does not search: add it to --eps, or use {some(searched, 8)}."
        )
    return searched.index(wanted)


def _point(summary: Summary, column: int) -> CurvePoint:
    assert summary.adversarial
    return summary.adversarial.curve[column]


def _of_accuracy(header: Header) -> Iterator[Judge]:
    limits = header.limits
    if (floor := limits.min_clean_accuracy) is not None:
        yield lambda summary: _share("Clean accuracy", summary.clean.correct, summary.clean.total, floor, least=True)
    for place, limit in limits.min_robust_accuracy:
        yield partial(_robust, _column(header, "min_robust_accuracy", place), limit, too_weak(header))
    for place, limit in limits.max_attack_success:
        yield partial(_success, _column(header, "max_attack_success", place), limit, too_weak(header))


def _robust(column: int, limit: float, doubt: str | None, summary: Summary) -> GateCheck:
    point = _point(summary, column)
    name = f"Accuracy under attack at {format_eps(point.eps)}"
    return undecided(_share(name, point.robust, summary.clean.total, limit, least=True), doubt)


def _success(column: int, limit: float, doubt: str | None, summary: Summary) -> GateCheck:
    point = _point(summary, column)
    name = f"Attack success at {format_eps(point.eps)}"
    if summary.adversarial and summary.adversarial.attacked:
        return undecided(_share(name, point.broken, summary.adversarial.attacked, limit, least=False), doubt)
    message = f"{name} is undefined, as no image that could be attacked was right when clean."
    return GateCheck(name=name, status="inconclusive", message=message, limit=limit)


def _find(given: str, names: Iterable[str], option: str) -> str:
    def plain(name: str) -> str:
        return re.sub("[- ]", "_", name.casefold())

    known = [*names]
    if found := [name for name in known if name == given] or [name for name in known if plain(name) == plain(given)]:
        return found[0]
    close = difflib.get_close_matches(given, known, n=1)
    fix = f"did you mean {close[0]}?" if close else f"use one of {some(known, 12)}."
    raise InputError(f"{flag_of(option)} names {given!r}, which the run does not test: {fix}")


def _of_knees(header: Header) -> Iterator[Judge]:
    for given, limit in header.limits.min_knee:
        if not header.natural:
            raise InputError("--min-knee needs a run with bad photos: add natural to --only, or drop the limit.")
        kind = _find(given, header.natural, "min_knee")
        strengths = (0, *header.natural[kind].strengths)
        if not min(strengths) <= limit <= max(strengths):
            raise InputError(
                f"--min-knee {kind}={limit:g} lies outside that sweep: give a strength from {min(strengths):g} to "
                f"{max(strengths):g}, or widen the sweep with --corruptions {kind}:to={limit:g}."
            )
        yield partial(_knee, kind, limit)


def _knee(kind: str, limit: float, summary: Summary) -> GateCheck:
    sweep = summary.natural[kind]
    knee = sweep.knees["up" if limit > 0 else "down"]
    name = f"Knee of {sweep.title}" + (f", {'up' if limit > 0 else 'down'}" if len(sweep.knees) > 1 else "")
    kept = knee is None or abs(knee) >= abs(limit)
    found = "none in range" if knee is None else usual_text(kind, knee) if knee else "before the first step"
    message = f"{name}: {found}, {'within' if kept else 'short of'} the limit of {usual_text(kind, limit)}."
    check = GateCheck(name=name, status="passed" if kept else "failed", message=message, value=knee, limit=limit)
    lowest = min(point.correct for point in sweep.curve if 0 <= point.strength / limit <= 1)
    if knee is None and lowest <= (1 - LEAST_LOSS) * summary.clean.correct:
        return undecided(check, "too few images are right to show a knee: test more")
    return check


def _of_costs(header: Header) -> Iterator[Judge]:
    for place, limit in header.limits.max_severe_errors:
        if header.costs is None:
            raise InputError("--max-severe-errors needs to know which errors are severe: add --costs FILE.")
        clean = (
            not place
            or place.lower() == "clean"
            or parse_eps(place, header.attack.norm if header.attack else "l1") == 0
        )
        if clean:
            yield partial(_severe_when_clean, limit)
        if not clean or (header.attack and not place):
            column = _column(header, "max_severe_errors", place)
            unsearched = header.unsearched and f"no attack aimed at {header.unsearched}: evaluate with these costs"
            yield partial(_severe_under_attack, column, limit, unsearched or too_weak(header))


def _severe_when_clean(limit: float, summary: Summary) -> GateCheck:
    severe = summary.errors.clean.severe
    assert severe
    return _share("Severe errors when clean", severe.count, severe.total, limit, least=False)


def _severe_under_attack(column: int, limit: float, doubt: str | None, summary: Summary) -> GateCheck:
    errors = summary.errors.attack[column]
    assert errors.severe
    name = f"Severe errors under attack at {format_eps(errors.eps)}"
    return undecided(_share(name, errors.severe.count, errors.severe.total, limit, least=False), doubt)


def _of_unknown(header: Header) -> Iterator[Judge]:
    for given, limit in header.limits.max_ood_acceptance:
        if not header.ood:
            raise InputError("--max-ood-acceptance needs a run with unknown inputs: add ood to --only, or drop it.")
        if header.access == "labels":
            raise InputError("A label alone shows no confidence to set a limit on: leave out --max-ood-acceptance.")
        for name in [_find(given, header.ood, "max_ood_acceptance")] if given else header.ood:
            yield partial(_acceptance, name, limit)


def _acceptance(name: str, limit: float, summary: Summary) -> GateCheck:
    accepted = summary.ood[name].confident
    return _share(f"Acceptance of {printable(name)}", accepted.count, accepted.total, limit, least=False)


def _of_cases(header: Header) -> Iterator[Judge]:
    if (limit := header.limits.max_regressed_cases) is not None:
        if not header.keeps_cases:
            raise InputError("--max-regressed-cases needs a run with a case library: evaluate with --cases DIR.")
        yield partial(_regressed, limit)


def _regressed(limit: int, summary: Summary) -> GateCheck:
    cases, name = summary.cases, "Cases that fail again"
    assert cases
    kept = cases.regressed <= limit
    message = (
        f"{name}: {cases.regressed:,} of {cases.replayed:,}, {'within' if kept else 'above'} the limit of {limit:,}."
    )
    status: Status = "passed" if kept else "failed"
    check = GateCheck(name=name, status=status, message=message, value=cases.regressed, limit=limit)
    hidden = cases.regressed + cases.damaged > limit
    return undecided(check, f"{cases.damaged:,} are damaged: restore their files") if hidden else check
