"""Results as short tables on standard output."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from brinell.analysis.summary import Summary
from brinell.eps import format_eps
from brinell.errors import printable, some
from brinell.report import wording
from brinell.report.wording import percent, span

if TYPE_CHECKING:
    from brinell.api.check import Check


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def show_summary(summary: Summary, page: Path) -> None:
    table = Table("Test", "Accuracy", "95% interval", "", box=box.SIMPLE_HEAD, pad_edge=False)
    clean = summary.clean
    table.add_row("Clean", percent(clean.accuracy), span(clean.interval), f"{clean.correct:,} of {clean.total:,}")
    for point in summary.adversarial.curve if summary.adversarial else ():
        accuracy, success = f"at most {percent(point.accuracy)}", f"attack success {percent(point.asr)}"
        table.add_row(f"Attack at {format_eps(point.eps)}", accuracy, span(point.interval), success)
    for kind, sweep in summary.natural.items():
        worst = wording.worst_point(sweep)
        knee = f"knee: {wording.knee_text(kind, sweep)}"
        table.add_row(sweep.title, f"down to {percent(worst.accuracy)}", span(worst.interval), knee)
    lines = [
        f"Unknown inputs ({name}): {unknown.confident.count:,} of {unknown.confident.total:,} confidently given a "
        f"class; AUROC {unknown.auroc:.3f}"
        for name, unknown in summary.ood.items()
    ]
    lines += [summary.note] if summary.note else []
    _print(table, [*lines, *(f"Caution: {caution}" for caution in summary.cautions), f"Report: {page}"])


def show_check(found: "Check") -> None:
    model = found.model
    unknown = "".join(f"; {count:,} unknown from {name}" for name, count in found.unknown_images.items())
    rows = {
        "Model": f"{model.name} on {found.device}; returns {model.output_kind}",
        "Input": wording.input_text(model),
        "Gradients": f"from {model.gradients}" if model.has_gradients else f"none: {model.gradients}",
        "Classes": f"{len(found.classes):,}: {some([repr(name) for name in found.classes], 3)}",
        "Data": f"{found.images:,} images; labels {found.labels}{unknown}",
        "Clean accuracy": f"{percent(found.correct / found.tried)} ({found.correct} of {found.tried} tried)",
        "A run will take": f"about {duration(found.seconds)}",
    }
    table = Table(box=None, show_header=False, pad_edge=False)
    for title, text in rows.items():
        table.add_row(title, printable(text))
    unstable = ["The model's scores vary from call to call, so a run would be inconclusive."] if model.unstable else []
    _print(table, [*unstable, *found.remarks])


def _print(table: Table, lines: list[str]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    for line in lines:
        console.print(printable(line), soft_wrap=True)
