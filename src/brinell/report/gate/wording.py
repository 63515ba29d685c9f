"""The gate in words, shared by the page, the terminal and the files for CI systems."""

from collections.abc import Iterator

from brinell.analysis.gate.layout import Gate
from brinell.analysis.summary import Summary
from brinell.eps import format_eps
from brinell.report.natural.wording import knee_text, weakest_first, worst_point
from brinell.report.wording import counted, percent, span

NO_GATE = "No gate was set: give limits or --baseline to get one."
_TITLES = {"passed": "The gate passed.", "failed": "The gate failed.", "inconclusive": "The gate is inconclusive."}


def title(gate: Gate | None) -> str:
    return _TITLES[gate.status] if gate else NO_GATE


def tally(gate: Gate) -> str:
    return f"{sum(check.status == 'passed' for check in gate.checks)} of {len(gate.checks)} checks passed."


def figure_rows(summary: Summary) -> Iterator[tuple[str, ...]]:
    """The main figures, after a row of headings."""
    clean = summary.clean
    yield "Test", "Result", "95% interval", ""
    yield "Clean", f"accuracy {percent(clean.accuracy)}", span(clean.interval), f"{clean.correct:,} of {clean.total:,}"
    for point in summary.adversarial.curve if summary.adversarial else ():
        accuracy, success = f"accuracy at most {percent(point.accuracy)}", f"attack success {percent(point.asr)}"
        yield f"Attack at {format_eps(point.eps)}", accuracy, span(point.interval), success
    for sweep in weakest_first(summary).values():
        worst = worst_point(sweep)
        yield (
            sweep.title,
            f"accuracy down to {percent(worst.accuracy)}",
            span(worst.interval),
            f"knee: {knee_text(sweep)}",
        )
    for name, unknown in summary.ood.items():
        accepted = unknown.confident
        yield f"Unknown: {name}", f"{counted(accepted)} accepted", span(accepted.interval), f"AUROC {unknown.auroc:.3f}"
