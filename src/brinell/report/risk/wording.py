"""Errors and their costs in plain words."""

from brinell.analysis.risk.layout import AttackErrors, Confusion, Errors, SweepErrors
from brinell.analysis.summary import Summary
from brinell.eps import format_eps
from brinell.report.attack_wording import AttackWords
from brinell.report.natural.wording import point_at
from brinell.report.wording import class_title, percent, upper_first
from brinell.store.risk_records import SEVERE


def confusion_text(confusion: Confusion) -> str:
    return f"\u201c{class_title(confusion.label)}\u201d read as \u201c{class_title(confusion.prediction)}\u201d"


def telling(errors: Errors | None) -> Confusion | None:
    """The worst confusion, unless it is one image's and not severe: among many classes that is only an anecdote."""
    worst = errors.worst if errors else None
    return worst if worst and (worst.count > 1 or (worst.severity or 0) >= SEVERE) else None


def change_text(where: str, confusion: Confusion) -> str:
    before, after, total = confusion.clean, confusion.count, confusion.total
    moved = (
        f"stayed at {percent(after / total)} ({after:,} of {total:,})"
        if before == after
        else f"{'rose' if after > before else 'fell'} from {percent(before / total)} to {percent(after / total)} "
        f"({before:,} to {after:,} of {total:,})"
    )
    return f"{upper_first(where)}, {confusion_text(confusion)} {moved}{_severity_text(confusion)}."


def _severity_text(confusion: Confusion) -> str:
    return f", an error of severity {confusion.severity}" if confusion.severity else ""


def eps_place(eps: float) -> str:
    return f"at eps {format_eps(eps)}"


def sweep_place(summary: Summary, kind: str, strength: float) -> str:
    sweep = summary.natural[kind]
    return f"with {sweep.title} at {point_at(sweep, strength).text}"


def headline_errors(summary: Summary) -> AttackErrors | None:
    eps = summary.adversarial and AttackWords(summary, summary.adversarial).headline.eps
    return next((errors for errors in summary.errors.attack if errors.eps == eps), None)


def sweep_errors(summary: Summary, kind: str, strength: float) -> SweepErrors:
    return next(errors for errors in summary.errors.natural[kind] if errors.strength == strength)


def gravity(errors: Errors) -> tuple[int, int]:
    return (errors.worst.severity or 0, errors.worst.count - errors.worst.clean) if errors.worst else (-1, 0)


def gravest_sweep(summary: Summary) -> tuple[str, SweepErrors] | None:
    points = ((kind, errors) for kind, sweep in summary.errors.natural.items() for errors in sweep)
    return max(points, key=lambda point: gravity(point[1]), default=None)


def clean_sentence(summary: Summary) -> str:
    clean, worst = summary.clean, telling(summary.errors.clean)
    text = f"Untouched, {clean.correct:,} of {clean.total:,} images are read correctly ({percent(clean.accuracy)})"
    if worst is None:
        return f"{text}."
    return (
        f"{text}; the {'gravest' if worst.severity else 'commonest'} confusion is {confusion_text(worst)} "
        f"({worst.count:,} of {worst.total:,}){_severity_text(worst)}."
    )


def attack_sentence(summary: Summary) -> str | None:
    errors = headline_errors(summary)
    return change_text(eps_place(errors.eps), worst) if errors and (worst := telling(errors)) else None


def aim_sentence(summary: Summary) -> str | None:
    errors, costs = headline_errors(summary), summary.errors.costs
    if not (errors and errors.severe and costs and costs.searched):
        return None
    if not errors.severe.count:
        return f"{upper_first(eps_place(errors.eps))}, a search aimed at the severe errors found none."
    return (
        f"{upper_first(eps_place(errors.eps))}, an attacker who aims at the severe errors gets one on at least "
        f"{errors.severe.count:,} of {errors.severe.total:,} images; the main attack, with no such aim, got "
        f"{errors.severe_nearest:,}."
    )


def natural_sentence(summary: Summary) -> str | None:
    kind, errors = gravest_sweep(summary) or ("", None)
    worst = telling(errors)
    return change_text(sweep_place(summary, kind, errors.strength), worst) if errors and worst else None
