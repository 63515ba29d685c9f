"""Write a comparison's page, JSON and Markdown. None of them holds a picture."""

from pathlib import Path

from markupsafe import Markup
from matplotlib.axes import Axes

from brinell.analysis.comparison.layout import ComparisonSummary, TradeOff
from brinell.analysis.summary import Summary
from brinell.eps import SCALES, format_eps
from brinell.errors import InputError, first_line
from brinell.report import charts, markdown
from brinell.report.brief import Fact, context
from brinell.report.comparison import wording
from brinell.report.page import template
from brinell.store.writing import replace_file

PAGE_NAME = "comparison.html"
_COLOURS = (charts.GREY, charts.BLUE, charts.RED, "#14703a", "#7c3aed", "#a15c07", "#0e7490", "#be185d")


def write_comparison(folder: Path, summary: ComparisonSummary, runs: dict[str, Summary]) -> Path:
    """Return the page."""
    facts, chart = _context(runs), _chart(summary.trade_off)
    page = template("comparison.html").render(summary=summary, context=facts, norms=SCALES, chart=chart)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({first_line(error)}): give --out a folder.") from None
    replace_file(folder / "comparison.json", summary.model_dump_json(indent=2) + "\n")
    replace_file(folder / "comparison.md", _markdown(summary, facts))
    replace_file(folder / PAGE_NAME, page)
    return folder / PAGE_NAME


def _context(runs: dict[str, Summary]) -> list[Fact]:
    """What differs, by run, and then what the runs share."""
    facts = {name: [*context(summary)] for name, summary in runs.items()}
    shared = [fact for fact in next(iter(facts.values())) if all(fact in each for each in facts.values())]
    own = [(name, fact) for name, each in facts.items() for fact in each if fact not in shared]
    return [*(fact._replace(title=f"{fact.title} of {name}") for name, fact in own), *shared]


def _markdown(summary: ComparisonSummary, facts: list[Fact]) -> str:
    blocks = ["## Brinell comparison"]
    for pair in summary.pairs:
        blocks += [
            f"**{markdown.text(wording.headline(pair))}**",
            *wording.markdown_blocks(pair),
            markdown.bullets(wording.flip_sentences(pair)),
        ]
    trade_off = markdown.table(wording.trade_off_rows(summary.trade_off, every_eps=True))
    note = wording.trade_off_note(summary.trade_off)
    blocks += ["### Trade-off", trade_off, note, "### What was compared", wording.METHOD]
    return markdown.document([*blocks, markdown.bullets(map(str, facts))])


def _chart(table: TradeOff) -> Markup | None:
    attacked = [row for row in table.runs if row.robust]
    radii = [(at, eps) for at, eps in enumerate(table.radii) if eps]

    def draw(axes: Axes) -> None:
        # Evenly spaced, so that the clean figure has a place and the usual doubling radii are spread out.
        places, lines = range(len(radii) + 1), []
        for index, row in enumerate(attacked):
            heights, colour = [row.clean, *(row.robust[at] for at, _ in radii)], _COLOURS[index % len(_COLOURS)]
            lines += axes.plot(places, heights, color=colour, marker="o", markersize=4, linewidth=2, clip_on=False)
        step = -(-len(places) // 10)
        axes.set_xticks(places[::step], ["clean", *(format_eps(eps) for _, eps in radii)][::step])
        axes.set_xlabel("eps")
        for label in axes.legend(lines, [row.run[-40:] for row in attacked], labelcolor=charts.GREY).get_texts():
            label.set_parse_math(False)

    return charts.chart("trade-off", (7, 3.3), draw) if attacked and radii else None
