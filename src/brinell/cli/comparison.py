"""A comparison as short tables on standard output."""

from typing import TYPE_CHECKING

from brinell.cli.terminal import show_table, table_of
from brinell.errors import some
from brinell.report.comparison import wording

if TYPE_CHECKING:
    from brinell.api.compare import Comparison


def show_comparison(comparison: "Comparison") -> None:
    for pair in comparison.pairs:
        table = table_of([wording.CHANGE_COLUMNS, *map(wording.change_row, wording.main_changes(pair))])
        flipped = [f"{f.figure}, now failing: {some([flip.image for flip in f.worse])}." for f in pair.flips if f.worse]
        largest = map(wording.change_sentence, [*pair.worse[:1], *pair.better[:1]])
        show_table(table, [wording.headline(pair), *largest, *flipped, *wording.remarks(pair)])
    trade_off = comparison.summary.trade_off
    page = [f"Report: {comparison.page}"] if comparison.page else []
    show_table(table_of(wording.trade_off_rows(trade_off, every_eps=False)), [wording.trade_off_note(trade_off), *page])
