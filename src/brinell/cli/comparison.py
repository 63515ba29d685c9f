"""Comparisons and the gate on standard output."""

from typing import TYPE_CHECKING

from rich.table import Table

from brinell.analysis.comparison.layout import Pair
from brinell.analysis.gate.layout import Gate
from brinell.cli.terminal import show_table, table_of
from brinell.report.comparison import wording
from brinell.report.gate.wording import tally, title

if TYPE_CHECKING:
    from brinell.api.compare import Comparison


def show_comparison(comparison: "Comparison") -> None:
    for pair in comparison.pairs:
        sentences = [wording.headline(pair), *wording.largest_changes(pair), *wording.flip_sentences(pair)]
        show_table(_changes(pair), [*sentences, *wording.remarks(pair)])
    trade_off = comparison.summary.trade_off
    page = [f"Report: {comparison.page}"] if comparison.page else []
    # A terminal is narrow, and there are usually more figures than runs.
    by_figure = [*zip(*wording.trade_off_rows(trade_off, every_eps=False), strict=True)]
    show_table(table_of(by_figure), [wording.trade_off_note(trade_off), *page])


def show_gate(gate: Gate) -> None:
    pair = gate.baseline
    checks = [f"{check.status.capitalize()}: {check.message}" for check in gate.checks]
    lines = [*(wording.remarks(pair) if pair else ()), "", *checks, f"{title(gate)} {tally(gate)}"]
    show_table(_changes(pair) if pair else None, lines)


def _changes(pair: Pair) -> Table:
    return table_of([wording.CHANGE_COLUMNS, *map(wording.change_row, wording.main_changes(pair))])
