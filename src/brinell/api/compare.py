"""brinell.compare"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from brinell.analysis.comparison.changes import compare_pair
from brinell.analysis.comparison.layout import ComparisonSummary, Pair
from brinell.analysis.comparison.matching import check_settings, refusing_mismatch
from brinell.analysis.comparison.trade_off import trade_off
from brinell.api.results import Results, open_ungated
from brinell.errors import InputError, printable


@dataclass(frozen=True)
class Comparison:
    summary: ComparisonSummary
    """The content of comparison.json, as attributes."""
    page: Path | None

    @property
    def pairs(self) -> list[Pair]:
        """Each later run against the first."""
        return self.summary.pairs


def compare(*runs: str | Path | Results, out: str | Path | None = None) -> Comparison:
    """Compare each later run with the first. With `out`, write a page, JSON and Markdown into that folder."""
    if len(runs) < 2:
        raise InputError("A comparison needs two runs or more: give the old one, and then the new.")
    results = [run if isinstance(run, Results) else _open(Path(run)) for run in runs]
    versions = [each.version(name) for each, name in zip(results, _names(results), strict=True)]
    for index, new in enumerate(versions):
        # Two later runs can disagree on a test that the first left out.
        for old in versions[:index]:
            with refusing_mismatch(old.name, new.name):
                check_settings(old.run.header, new.run.header)
    summaries = {version.name: each.summary for version, each in zip(versions, results, strict=True)}
    summary = ComparisonSummary(
        pairs=[compare_pair(versions[0], new, pairs=len(versions) - 1) for new in versions[1:]],
        trade_off=trade_off(summaries),
    )
    if out is None:
        return Comparison(summary, None)
    from brinell.report.comparison.files import write_comparison  # noqa: PLC0415 - only a page needs matplotlib

    return Comparison(summary, write_comparison(Path(out), summary, summaries))


def _open(folder: Path) -> Results:
    try:
        return open_ungated(folder)
    except InputError as error:
        raise InputError(f"Cannot compare {folder}: {error}") from None


def _names(results: list[Results]) -> list[str]:
    """The shortest that tell the runs apart."""
    folders = [each.folder.resolve() if each.folder else Path(each.summary.model.name) for each in results]
    for depth in range(1, max(len(folder.parts) for folder in folders) + 1):
        names = [printable(Path(*folder.parts[-depth:]).as_posix()) for folder in folders]
        if len(set(names)) == len(set(folders)):
            break
    counts = Counter(names)
    return [f"{name} ({number})" if counts[name] > 1 else name for number, name in enumerate(names, 1)]
