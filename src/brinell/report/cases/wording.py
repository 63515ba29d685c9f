"""This part's findings in words, for the page and the terminal."""

from brinell.analysis.cases.replay import AfreshCounts, ReplaySummary
from brinell.analysis.summary import Summary
from brinell.report.wording import percent
from brinell.store.case_records import CaseNotes, Tally

_NAMED = 3
NO_IMPROVEMENT = (
    "A fixed case does not show a more robust model: saved files often stop working after any retraining, "
    "even on a model that is easier to break."
)


def sentences(summary: Summary) -> list[str]:
    if (cases := summary.cases) is None:
        return []
    afresh = ["brinell replay attacks their images afresh."] if cases.fixed else []
    return [" ".join([*replayed(cases), *afresh, *intake(cases)])]


def replayed(tally: Tally) -> list[str]:
    if not tally.replayed:
        return []
    counts = f"{tally.still_failing:,} still failing, {tally.fixed:,} fixed and {tally.regressed:,} failing again"
    return [f"Of {_cases(tally.replayed, 'saved')}, {counts}.", *([NO_IMPROVEMENT] if tally.fixed else [])]


def intake(notes: CaseNotes) -> list[str]:
    holds = f"{_cases(notes.library_cases)} in {megabytes(notes.library_bytes)}"
    left_out = {
        "it had them already": notes.duplicates,
        "no 8-bit file was found that fools the model": notes.not_as_file,
        f"the limit of {megabytes(notes.limit_bytes)} was reached (--cases-limit raises it)": notes.over_limit,
    }
    reasons = "; ".join(f"{count:,} because {reason}" for reason, count in left_out.items() if count)
    return [
        f"This run added {_cases(notes.added)} to the library {notes.library}, which holds {holds}.",
        *([f"Failures left out: {reasons}."] if reasons else []),
    ]


def replay_sentences(summary: ReplaySummary) -> list[str]:
    again = [
        f"Failing again: {case.file} ({case.image}, {case.test}), which {case.fixed_on} got right."
        for case in summary.first_regressed[:_NAMED]
    ]
    forgotten = [f"Took {_cases(summary.forgotten, 'damaged')} out of the library."] if summary.forgotten else []
    cautions = [f"Caution: {caution}" for caution in summary.cautions]
    return [*replayed(summary), *again, *_afresh(summary.afresh), *forgotten, *cautions]


def _afresh(counts: AfreshCounts) -> list[str]:
    if not counts.attacked:
        return []
    share = f"{counts.broken:,} of {counts.attacked:,} ({percent(counts.broken / counts.attacked)})"
    return [
        f"Attacked afresh, the images of at least {share} adversarial cases fail within their eps, among them "
        f"{counts.broken_though_fixed:,} whose case is fixed and {counts.wrong_when_clean:,} wrong when clean.",
        f"Against the model that each was found on, {counts.closer:,} need a clearly smaller change and "
        f"{counts.farther:,} a larger one.",
        "The library holds only images that earlier models failed on, which favours any other model. To learn "
        "whether this one is better, evaluate both and use brinell compare.",
    ]


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 1e8 else f"{size / 1e6:.3g} MB"


def _cases(count: int, kind: str = "") -> str:
    return " ".join(filter(None, [f"{count:,}", kind, "case" if count == 1 else "cases"]))
