"""This part's findings in words, for the page and the terminal."""

from brinell.analysis.outsider.layout import BlackBox, Outsider
from brinell.analysis.summary import Summary
from brinell.eps import format_eps
from brinell.report.wording import counted, listed, percent

_TIGHTEST_LIMIT = 10


def outsiders(figures: BlackBox) -> dict[str, Outsider]:
    """By what they see, in words."""
    both = {"scores": figures.scores, "labels only": figures.labels}
    return {sees: outsider for sees, outsider in both.items() if outsider}


def sentences(summary: Summary) -> list[str]:
    figures = summary.black_box
    if figures is None:
        return []
    return [
        _result(sees, outsider, figures.eps, sampled=outsider.images < summary.clean.total)
        for sees, outsider in outsiders(figures).items()
    ]


def _result(sees: str, outsider: Outsider, eps: float, *, sampled: bool) -> str:
    who = f"At eps {format_eps(eps)}, an outsider with {sees} and up to {outsider.queries:,} queries an image"
    if outsider.success is None:
        return f"{who} had no right answer to attack."
    median = "" if outsider.median_queries is None else f", with a median of {outsider.median_queries:,.0f} queries"
    return f"{who} broke {counted(outsider.success)}{' of a random sample' * sampled}{median}."


def defences(figures: BlackBox) -> list[str]:
    """What the owner of the model would gain by showing or allowing less."""
    limits = [_limit(sees, outsider) for sees, outsider in outsiders(figures).items()]
    return [sentence for sentence in (_labels_only(figures), *limits) if sentence]


def _labels_only(figures: BlackBox) -> str | None:
    both = figures.labels_only
    if not (both and (both.with_scores or both.with_labels)):
        return None
    same = f"of the same {both.attacked:,} images, within {both.queries:,} queries each"
    if both.with_labels < both.with_scores:
        return f"Returning only labels would cut the failures from {both.with_scores:,} to {both.with_labels:,} {same}."
    return (
        f"Returning only labels bought nothing here: {both.with_labels:,} failures against {both.with_scores:,} {same}."
    )


def _limit(sees: str, outsider: Outsider) -> str | None:
    """The most generous limit that would have halved the failures."""
    if not (outsider.success and outsider.success.count):
        return None
    practical = [point for point in outsider.by_queries if point.queries >= _TIGHTEST_LIMIT]
    halving = [point for point in practical if point.success.count <= outsider.success.count / 2]
    if not halving:
        return f"With {sees}, a query limit would buy little: most failures took {_TIGHTEST_LIMIT} queries or fewer."
    return (
        f"With {sees}, a limit of {halving[-1].queries:,} queries an image would cut attack success from "
        f"{percent(outsider.success.rate)} to {percent(halving[-1].success.rate)}."
    )


def beside_white_box(figures: BlackBox) -> str | None:
    beside = figures.beside_white_box
    if not (beside and beside.attacked):
        return None
    counts = (
        f"Of the same {beside.attacked:,} images, white-box attack broke {beside.white_box:,} and black-box attack "
        f"{beside.black_box:,}."
    )
    if beside.only_black_box:
        return f"{counts} Queries alone broke {beside.only_black_box:,} that gradients had not: a sign of masking."
    return f"{counts} Queries found nothing that the white-box attack had missed."


def means(figures: BlackBox) -> str:
    """What the outsiders had besides their queries."""
    names = listed([surrogate.name for surrogate in figures.surrogates])
    own = f"The outsider also had {names} to work on offline." if names else "The outsider had no model of their own."
    if any(outsider.learned for outsider in outsiders(figures).values()):
        return f"{own} The search learned from the other images that it attacked, so a lone image may cost more."
    return f"{own} Each image was attacked without learning from the others."
