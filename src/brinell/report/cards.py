"""The results that the verdict weighs, as cards at the top of the page."""

from dataclasses import dataclass

from brinell.analysis.risk.layout import View, ViewName
from brinell.analysis.summary import Summary
from brinell.report.risk.verdict import place
from brinell.report.wording import percent

_TITLES: dict[ViewName, tuple[str, str]] = {
    "clean": ("baseline", "Clean photos"),
    "natural": ("natural", "Bad photos"),
    "black-box": ("adversarial", "Black-box attack"),
    "white-box": ("adversarial", "White-box attack"),
}
_STANDINGS = {"meets": "passes", "unsure": "too close to call", "fails": "fails"}


@dataclass(frozen=True)
class Card:
    anchor: str
    title: str
    view: View
    standing: str
    qualifier: str
    figure: str
    sentence: str


def cards(summary: Summary) -> list[Card]:
    return [_card(summary, view) for view in summary.verdict.views]


def _card(summary: Summary, view: View) -> Card:
    anchor, title = _TITLES[view.name]
    if view.bound:
        sentence = "The white-box figure is used as its bound."
        return Card(anchor, title, view, f"bound {_STANDINGS[view.standing]}", "not measured", "", sentence)
    anchor = "black-box" if view.queries and summary.black_box else anchor
    queries = f", with up to {view.queries:,} queries each" if view.queries else ""
    too_many = view.severe and view.severe.rate > (summary.verdict.severe_limit or 0)
    severe = f"; {view.severe.count:,} with a severe error{', over the limit' * bool(too_many)}" if view.severe else ""
    sentence = f"{view.right.count:,} of {view.right.total:,} right {place(summary, view)}{queries}{severe}."
    qualifier = "" if view.eps is None else "at most"
    standing = "not settled" if view.queries and view.standing == "unsure" else _STANDINGS[view.standing]
    return Card(anchor, title, view, standing, qualifier, percent(view.right.rate), sentence)
