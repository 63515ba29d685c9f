"""The one table that compares every test."""

from dataclasses import dataclass

from brinell.analysis.layout import Interval
from brinell.analysis.risk.layout import Errors
from brinell.analysis.summary import Summary
from brinell.eps import format_eps
from brinell.report.attack_wording import AttackWords
from brinell.report.natural.wording import knee_text, weakest_first, worst_point
from brinell.report.risk.wording import sweep_errors
from brinell.report.wording import percent


@dataclass(frozen=True)
class Line:
    title: str
    accuracy: float
    interval: Interval
    detail: str
    errors: Errors


@dataclass(frozen=True)
class Group:
    anchor: str
    title: str
    accuracy: str
    detail: str
    """The headings of these two columns."""
    lines: list[Line]


def overview(summary: Summary) -> list[Group]:
    clean, errors = summary.clean, summary.errors
    baseline = Line("Untouched", clean.accuracy, clean.interval, f"{clean.correct:,} of {clean.total:,}", errors.clean)
    groups = [Group("baseline", "Baseline", "Accuracy", "Right", [baseline])]
    if attack := summary.adversarial:
        lines = [
            Line(f"eps {format_eps(point.eps)}", point.accuracy, point.interval, percent(point.asr), found)
            for point, found in zip(attack.curve, errors.attack, strict=True)
        ]
        words, record = AttackWords(summary, attack), attack.attack
        title = "An outsider's attack" if words.outsider else "One-step probe" if record.only_single_step else "Attack"
        accuracy = "Withstands, at most" if record.classes[0] else "At most"
        groups.append(Group("adversarial", f"{title} ({words.norm})", accuracy, "Attack success", lines))
    if summary.natural:
        lines = [_sweep_line(summary, kind) for kind in weakest_first(summary)]
        groups.append(Group("natural", "Bad photos, at their worst", "Accuracy", "Knee", lines))
    return groups


def _sweep_line(summary: Summary, kind: str) -> Line:
    sweep = summary.natural[kind]
    worst = worst_point(sweep)
    errors = sweep_errors(summary, kind, worst.strength)
    title = f"{sweep.title}, {worst.text}"
    return Line(title, worst.accuracy, worst.interval, knee_text(sweep), errors)
