"""This part's findings in words, for the page and the terminal."""

from brinell.analysis.summary import Summary


def sentences(summary: Summary) -> list[str]:
    return []
