"""Results as short tables on standard output."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from brinell.analysis.summary import Summary
from brinell.eps import format_eps
from brinell.errors import printable, some
from brinell.report import wording
from brinell.report.attack_wording import AttackWords
from brinell.report.brief import figure_rows
from brinell.report.cases import wording as cases
from brinell.report.certified import wording as certified
from brinell.report.outsider import wording as outsider
from brinell.report.risk.verdict import verdict_sentences
from brinell.report.unknown.wording import sentences as unknown_sentences
from brinell.report.wording import percent
from brinell.store.risk_records import Costs

if TYPE_CHECKING:
    from brinell.api.check import Check

_MOST_SWEEPS = 5


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def show_summary(summary: Summary, page: Path) -> None:
    headings, *rows = figure_rows(summary, _MOST_SWEEPS)
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    for row in rows:
        table.add_row(*map(printable, row))
    if (rest := len(summary.natural) - _MOST_SWEEPS) > 0:
        table.add_row(f"{rest} more sweeps")
    lines = _attack_lines(AttackWords(summary, summary.adversarial)) if summary.adversarial else []
    lines += [*outsider.sentences(summary), *certified.sentences(summary)]
    lines += [*unknown_sentences(summary)[:2], *cases.sentences(summary)]
    if shifted := summary.shifted:
        right = f"{shifted.clean.correct:,} of {shifted.clean.total:,} right ({percent(shifted.clean.accuracy)})"
        lines.append(f"Shifted set: {right} when untouched. {verdict_sentences(shifted)[0]}")
    lines += [summary.note] if summary.note else []
    lines += [f"Caution: {caution}" for caution in summary.cautions]
    lines += ["This run is inconclusive."] if summary.status == "inconclusive" else []
    show_table(table, [*lines, "", f"Verdict: {' '.join(verdict_sentences(summary))}", f"Report: {page}"])


def _attack_lines(words: AttackWords) -> list[str]:
    figures, record, total = words.figures, words.figures.attack, words.summary.clean.total
    point = words.headline
    several = figures.by_attack if len(figures.by_attack) > 1 else []
    counts = {f"{alone.name} alone": alone.robust[figures.curve.index(point)] for alone in several}
    if point.robust_plain is not None and point.robust_confident is not None:
        counts |= {"right": point.robust_plain, "right and confident": point.robust_confident}
    beside = "; ".join(f"{name} {percent(count / total)}" for name, count in counts.items())
    lines = [
        f"{wording.upper_first(words.threat)}, by {', '.join(record.names)}. {words.success}",
        beside and f"At {format_eps(point.eps)}, at most: {beside}.",
        *(str(finding) for finding in figures.findings if not finding.doubt),
        words.plain_pgd,
        words.audit,
    ]
    return [line for line in lines if line]


def show_check(found: "Check", written: str | None) -> None:
    model = found.model
    unknown = "".join(f"; {count:,} unknown from {name}" for name, count in found.unknown_images.items())
    rows = {
        "Model": f"{model.name} on {found.device}; returns {model.output_kind}",
        "Input": wording.input_text(model),
        "Gradients": f"from {model.gradients}" if model.has_gradients else f"none: {model.gradients}",
        "Classes": f"{len(found.classes):,}: {some([repr(name) for name in found.classes], 3)}",
        "Data": f"{found.images:,} images; labels {found.labels}{unknown}",
        "Clean accuracy": f"{percent(found.correct / found.tried)} ({found.correct} of {found.tried} tried)",
        "Bad photos": some(found.corruptions, 10) or "left out",
        "Costs": _costs_text(found.costs),
        "A run will take": f"about {duration(found.seconds)}",
    }
    table = Table(box=None, show_header=False, pad_edge=False)
    for title, text in rows.items():
        table.add_row(title, printable(text))
    remarks = {
        "The model's scores vary from batch to batch, so a run would be inconclusive.": model.unstable,
        "The model is random, so attacks will average over draws.": model.random,
    }
    wrote = [f"Wrote {written}: answer its questions, and add --config {written} to your command."] if written else []
    show_table(table, [*(remark for remark, applies in remarks.items() if applies), *found.remarks, *wrote])


def _costs_text(costs: Costs | None) -> str:
    if costs is None:
        return "none: all errors count alike (--write-config writes a file that asks for them)"
    return f"{costs.count:,} listed in {costs.source}; any other confusion has severity {costs.default}"


def table_of(rows: Sequence[Sequence[str]]) -> Table:
    """The first row holds the headings. Only the first column wraps."""
    first, *others = map(printable, rows[0])
    columns = [Column(first, overflow="fold"), *(Column(title, justify="right", no_wrap=True) for title in others)]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    for row in rows[1:]:
        table.add_row(*map(printable, row))
    return table


def show_table(table: Table | None, lines: list[str]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if table is not None:
        console.print(table)
    for line in lines:
        console.print(printable(line), soft_wrap=True)
