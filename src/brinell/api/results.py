"""A finished run, as the caller gets it."""

from dataclasses import dataclass, field
from pathlib import Path

from brinell.analysis.figures import summarise
from brinell.analysis.summary import Summary
from brinell.errors import InputError
from brinell.report.files import write_files
from brinell.store.database import open_store
from brinell.store.run import Array, Run, read_run


@dataclass(frozen=True)
class Results:
    summary: Summary
    """The content of summary.json, as attributes."""
    folder: Path | None
    _run: Run = field(repr=False)

    @property
    def distances(self) -> Array | None:
        """Each test image's breaking distance: 0 if wrong when clean, inf if unbroken."""
        return self._run.attacks.distances if self._run.attacks else None

    def write_report(self, *, pictures: bool = True) -> Path:
        """Write the page, summary.json and images.csv into the run's folder, and return the page."""
        if self.folder is None:
            raise InputError("This run has no folder: pass out= to evaluate.")
        return write_files(self.folder, self._run, self.summary, pictures=pictures)


def open_run(folder: str | Path) -> Results:
    """Read a stored run. No model is needed."""
    with open_store(Path(folder)) as store:
        run = read_run(store)
    return Results(summarise(run), Path(folder), run)
