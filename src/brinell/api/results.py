"""A finished run, as the caller gets it."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brinell.analysis.figures import measure, summarise
from brinell.analysis.gate.figures import gate_figures
from brinell.analysis.gate.layout import Gate
from brinell.analysis.gate.regrading import unsearched
from brinell.analysis.summary import Summary
from brinell.config import Config, make_config
from brinell.config.gate import REPORT_OPTIONS, GateOptions, LimitOptions
from brinell.errors import InputError, printable
from brinell.evaluation.costs import costs_for
from brinell.report.files import write_files
from brinell.store.amendments import Amendments, read_amendments, write_amendments
from brinell.store.database import open_store
from brinell.store.records import Header
from brinell.store.run import Array, Run, read_run
from brinell.store.version import Version, pack

SHIFTED_FOLDER = "shifted"


@dataclass(frozen=True)
class Results:
    summary: Summary
    """The content of summary.json, as attributes."""
    folder: Path | None
    shifted: "Results | None"
    """The run on the second test set, if there was one."""
    _run: Run = field(repr=False)
    amendments: Amendments = field(default_factory=Amendments, repr=False)
    """The costs, limits and the like that were applied after the run."""

    @classmethod
    def of(cls, folder: Path | None, run: Run, shifted_run: Run | None = None) -> "Results":
        results = cls.ungated(folder, run, shifted_run)
        results.summary.gate = gate_figures(results.version("this run"), results.summary)
        return results

    @classmethod
    def ungated(cls, folder: Path | None, run: Run, shifted_run: Run | None = None) -> "Results":
        shifted = cls.ungated(folder and folder / SHIFTED_FOLDER, shifted_run) if shifted_run else None
        return cls(summarise(run, shifted.summary if shifted else None), folder, shifted, run)

    @property
    def distances(self) -> Array | None:
        """Each test image's breaking distance: 0 if wrong when clean, inf if unbroken."""
        return self._run.attacks.distances if self._run.attacks else None

    @property
    def gate(self) -> Gate | None:
        """None where the run has neither a limit nor a baseline."""
        return self.summary.gate

    def version(self, name: str) -> Version:
        """This run as one side of a comparison."""
        return Version(name, self._run, self.shifted._run if self.shifted else None, self.summary.status == "done")

    def write_report(self, *, pictures: bool = True) -> Path:
        """Write the page and the run's other readable files into its folder, and return the page."""
        if self.folder is None:
            raise InputError("This run has no folder: pass out= to evaluate.")
        write_amendments(self.folder, self.amendments)
        if self.shifted:
            self.shifted.write_report(pictures=pictures)
        return write_files(self.folder, self._run, self.summary, pictures=pictures)


def open_run(folder: str | Path, *, config: str | Path | None = None, **options: Any) -> Results:
    """Read a stored run. No model is needed.

    Costs, exposure, floor, limits and a baseline, as `options` or from the TOML file `config`, each replace the
    run's own in the results. So do those that its report was last written with, though a new limit or baseline
    replaces all of that report's. The store is left as it is.
    """
    settings = make_config(options, config)
    if fixed := [name for name, value in options.items() if value is not None and name not in REPORT_OPTIONS]:
        raise InputError(f"The option {fixed[0]!r} cannot be applied to a stored run: evaluate again with it.")
    folder = Path(folder)
    runs = _read(folder)
    amendments = _amend(read_amendments(folder), settings, runs[0].header)
    results = Results.of(folder, *(_amended(run, amendments) for run in runs))
    return dataclasses.replace(results, amendments=amendments)


def open_ungated(folder: Path) -> Results:
    amendments = read_amendments(folder)
    return Results.ungated(folder, *(_amended(run, amendments) for run in _read(folder)))


def open_baseline(folder: Path) -> Version:
    """As it was evaluated."""
    try:
        run, *shifted = runs = _read(folder)
    except InputError as error:
        raise InputError(f"--baseline {folder}: {error}") from None
    conclusive = all(measure(each).status == "done" for each in runs)
    return Version(printable(folder.resolve().name), run, next(iter(shifted), None), conclusive)


def _read(folder: Path) -> list[Run]:
    """The run, and that on its shifted set if it has one."""
    with open_store(folder) as store:
        run = read_run(store)
    return [run, *(_read(folder / SHIFTED_FOLDER) if run.header.shifted else ())]


def _amend(earlier: Amendments, settings: Config, header: Header) -> Amendments:
    changes = settings.model_dump(include={"exposure", "floor", "severe_limit"}, exclude_none=True)
    costs = costs_for(settings, header.classes, earlier.costs or header.costs)
    if settings.costs is not None:
        changes["costs"] = costs
    if given := settings.model_fields_set & GateOptions.model_fields.keys():
        changes["limits"] = LimitOptions(**settings.model_dump(include=given - {"baseline"}))
        changes["baseline"] = settings.baseline and pack(open_baseline(settings.baseline))
    return earlier.model_copy(update=changes)


def _amended(run: Run, amendments: Amendments) -> Run:
    changes = {name: value for name, value in amendments if value is not None}
    changes["limits"] = run.header.limits.model_copy(update=amendments.limits.model_dump(exclude_unset=True))
    if amendments.costs:
        changes["unsearched"] = unsearched(run, amendments.costs)
    return dataclasses.replace(run, header=run.header.model_copy(update=changes))
