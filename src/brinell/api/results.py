"""A finished run, as the caller gets it."""

from dataclasses import dataclass, field
from pathlib import Path

from brinell.analysis.figures import summarise
from brinell.analysis.summary import Summary
from brinell.errors import InputError
from brinell.report.files import write_files
from brinell.store.database import open_store
from brinell.store.run import Array, Run, read_run
from brinell.store.version import Version

SHIFTED_FOLDER = "shifted"


@dataclass(frozen=True)
class Results:
    summary: Summary
    """The content of summary.json, as attributes."""
    folder: Path | None
    shifted: "Results | None"
    """The run on the second test set, if there was one."""
    _run: Run = field(repr=False)

    @classmethod
    def of(cls, folder: Path | None, run: Run, shifted_run: Run | None = None) -> "Results":
        shifted = cls.of(folder and folder / SHIFTED_FOLDER, shifted_run) if shifted_run else None
        return cls(summarise(run, shifted.summary if shifted else None), folder, shifted, run)

    @property
    def distances(self) -> Array | None:
        """Each test image's breaking distance: 0 if wrong when clean, inf if unbroken."""
        return self._run.attacks.distances if self._run.attacks else None

    def version(self, name: str) -> Version:
        """This run as one side of a comparison."""
        return Version(name, self._run, self.shifted and self.shifted._run, self.summary.status == "done")

    def write_report(self, *, pictures: bool = True) -> Path:
        """Write the page, summary.json and images.csv into the run's folder, and return the page."""
        if self.folder is None:
            raise InputError("This run has no folder: pass out= to evaluate.")
        if self.shifted:
            self.shifted.write_report(pictures=pictures)
        return write_files(self.folder, self._run, self.summary, pictures=pictures)


def open_ungated(folder: Path) -> Results:
    return open_run(folder)


def open_run(folder: str | Path) -> Results:
    """Read a stored run. No model is needed."""
    run = _read(Path(folder))
    return Results.of(Path(folder), run, _read(Path(folder, SHIFTED_FOLDER)) if run.header.shifted else None)


def _read(folder: Path) -> Run:
    with open_store(folder) as store:
        return read_run(store)
