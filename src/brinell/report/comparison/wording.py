"""A comparison in words and rows, shared by the page, Markdown and the terminal."""

from brinell.analysis.comparison.layout import GROUPS, Change, Contender, Pair, Reach, TradeOff
from brinell.analysis.comparison.paired import SIGNIFICANCE
from brinell.eps import SCALES, format_eps
from brinell.errors import some
from brinell.report import markdown
from brinell.report.wording import listed, percent

DIRECTIONS = {"worse": "worse", "better": "better", "unclear": "weaker search", "none": ""}
CHANGE_COLUMNS = ("Figure", "Old", "New", "Points", "95% interval", "Worse/better", "")
METHOD = (
    "Each image is compared with itself. Worse/better counts the images that moved each way. A change is marked only "
    "if a paired permutation test finds it after allowing for all the figures, so an unchanged model is called worse "
    f"at most once in {2 / SIGNIFICANCE:.0f} runs. An interval is for its own figure, and makes no such allowance. "
    "Attack success is compared on the images that both models get right when clean."
)
_MOST_ROWS = 8


def points(change: float) -> str:
    return f"{change * 100:+.1f}" if change else "0"


def change_row(change: Change) -> tuple[str, ...]:
    low, high = change.interval
    return (
        change.figure,
        percent(change.old),
        percent(change.new),
        points(change.change),
        f"{points(low)} to {points(high)}",
        f"{change.worse:,}/{change.better:,}",
        DIRECTIONS[change.direction],
    )


def largest_changes(pair: Pair) -> list[str]:
    return [*map(_change_sentence, [*pair.worse[:1], *pair.better[:1]])]


def flip_sentences(pair: Pair) -> list[str]:
    return [f"{f.figure}, now failing: {some([flip.image for flip in f.worse])}." for f in pair.flips if f.worse]


def _change_sentence(change: Change) -> str:
    _, old, new, moved, interval, *_ = change_row(change)
    shared = ""
    if (change.old, change.new) != (change.old_alone, change.new_alone):
        alone = f"{percent(change.old_alone)} to {percent(change.new_alone)}"
        shared = f" on the {change.images:,} images that both get right when clean; {alone} on each one's own"
    return f"{change.figure} went from {old} to {new} ({moved} points, 95% interval {interval}){shared}."


def main_changes(pair: Pair) -> list[Change]:
    """The leading figures and the largest significant changes, in the usual order."""
    named = {change.figure for change in [*pair.worse[:_MOST_ROWS], *pair.better[: _MOST_ROWS // 2]]}
    return [change for change in pair.changes if change.figure in named or (change.leading and not change.shifted)]


def headline(pair: Pair) -> str:
    parts = [
        f"{word} in {listed([*dict.fromkeys(GROUPS[change.group] for change in changes)])}"
        for word, changes in (("worse", pair.worse), ("better", pair.better))
        if changes
    ]
    if parts:
        return f"Against {pair.old}, {pair.new} is {'; and '.join(parts)}."
    shown = "is not shown to be better or worse than" if pair.shortfalls else "shows no significant change from"
    return f"{pair.new} {shown} {pair.old} on {pair.images:,} images."


def shortfall_sentence(pair: Pair) -> str | None:
    reasons = listed([lack.reason for lack in pair.shortfalls])
    return f"{pair.new} tested less than {pair.old}: {reasons}." if reasons else None


def reach_sentence(reach: Reach) -> str:
    now = f"are enough to see a change of {reach.visible * 100:g} points" if reach.visible else "are too few"
    (size, count), *others = sorted(reach.images_needed.items(), reverse=True)
    needs = [f"{count:,} images for {size * 100:g} points", *(f"{n:,} for {at * 100:g}" for at, n in others)]
    return f"{reach.figure}: these images {now}. The gate needs about {listed(needs)}."


def remarks(pair: Pair) -> list[str]:
    return [*filter(None, [shortfall_sentence(pair)]), *pair.notes, *map(reach_sentence, pair.reach)]


def trade_off_rows(table: TradeOff, *, every_eps: bool) -> list[list[str]]:
    """The first row holds the headings. Columns that no run has are left out."""
    radii = [(at, eps) for at, eps in enumerate(table.radii) if every_eps or eps == table.eps]
    attacks = dict.fromkeys(name for row in table.runs for name in row.by_attack)

    def cells(row: Contender) -> dict[str, str | None]:
        return {
            "Run": row.run + ("" if row.conclusive else " (inconclusive)"),
            "Clean": percent(row.clean),
            **{f"At {format_eps(eps)}": percent(row.robust[at]) if row.robust else None for at, eps in radii},
            **{f"{name} alone": percent(row.by_attack[name]) if name in row.by_attack else None for name in attacks},
            "Bad photos": None if row.natural is None else percent(row.natural),
            "Price": None if row.price is None else f"{row.price:.2f}",
            "Beaten by": row.beaten_by,
        }

    rows = [*map(cells, table.runs)]
    columns = [title for title in rows[0] if any(row[title] for row in rows)]
    return [columns, *([row[title] or "" for title in columns] for row in rows)]


def trade_off_note(table: TradeOff) -> str:
    if table.eps is None or table.norm is None:
        return "These runs made no attack."
    at = format_eps(table.eps)
    priced = " The price is the points of clean accuracy paid for each point gained there on the first run."
    beaten = " A run is beaten by one at least as accurate both there and when clean, however small the lead."
    return (
        f"Accuracy under attack is an upper bound. The trade-off is judged at {at} in {SCALES[table.norm].title}."
        + priced * any(row.price is not None for row in table.runs)
        + beaten * any(row.beaten_by is not None for row in table.runs)
    )


def markdown_blocks(pair: Pair) -> list[str]:
    return [markdown.table([CHANGE_COLUMNS, *map(change_row, main_changes(pair))]), markdown.bullets(remarks(pair))]
