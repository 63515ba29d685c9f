"""Compute this part of the summary."""

from brinell.analysis.cases.layout import CaseCounts, CaseFigures
from brinell.store.case_records import CASE_STAGE, Tally
from brinell.store.run import Run


def case_figures(run: Run) -> CaseFigures:
    return CaseFigures(cases=next((CaseCounts(**p.details) for p in run.pieces if p.stage == CASE_STAGE), None))


def case_doubts(figures: CaseFigures) -> list[str]:
    """The reasons why the run is inconclusive."""
    return damage_doubts(figures.cases) if figures.cases else []


def damage_doubts(tally: Tally) -> list[str]:
    if not tally.damaged:
        return []
    return [
        f"{tally.damaged:,} of the library's cases could not be replayed, for missing or damaged files such as "
        f"{', '.join(tally.first_damaged[:3])}: restore the files, or run brinell replay with --forget-damaged."
    ]
