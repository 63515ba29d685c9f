"""A run from its set-up to its report."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brinell.api.gating import with_gate
from brinell.api.results import SHIFTED_FOLDER, Results
from brinell.config import Config
from brinell.evaluation.case_stage import keep_cases
from brinell.evaluation.header import make_header
from brinell.evaluation.plan import piece_count
from brinell.evaluation.sanity import try_some_images
from brinell.evaluation.served_stage import announce_queries, planned_queries, record_queries
from brinell.evaluation.setup import Setup, set_up
from brinell.evaluation.shifted import set_up_shifted
from brinell.evaluation.task import Digests
from brinell.execution.crew import CannotShipError
from brinell.execution.rounds import read_digests, run_rounds
from brinell.execution.staffing import Staffing
from brinell.models.isolation import on_threads
from brinell.progress import OnProgress
from brinell.store.database import Store, open_store
from brinell.store.records import Header
from brinell.store.run import read_run
from brinell.store.writing import remove_drafts

log = logging.getLogger("brinell")
log.addHandler(logging.NullHandler())


def run(
    model: Any, data: Any, settings: Config, folder: Path | None, on_progress: OnProgress, staffing: Staffing
) -> Results:
    with ExitStack() as stack:
        cores = stack.enter_context(on_threads(settings.threads))
        setups = [stack.enter_context(set_up(model, data, settings, folder))]
        if settings.shifted is not None:
            setups.append(stack.enter_context(set_up_shifted(model, setups[0])))
        # Whatever can be refused is refused before anything is written.
        queries = planned_queries(setups)
        parts = [_Part.read(setup, *where) for setup, where in zip(setups, _places(folder, on_progress), strict=False)]
        stores = [stack.enter_context(open_store(part.folder, write=True)) for part in parts]
        for part, store, what in zip(parts, stores, ("run", "run on a shifted set"), strict=False):
            store.refuse_another(part.header, what)
        for part, store in zip(parts, stores, strict=True):
            store.begin(part.header)
            if part.folder:
                remove_drafts(part.folder)
        with _logging_to(folder):
            announce_queries(setups[0], queries)
            for part, store in zip(parts, stores, strict=True):
                log.info("Started: %s", part.header.model_dump_json(exclude={"classes", "costs", "baseline"}))
                part.fill(store, staffing, cores)
                keep_cases(part.setup, store, part.on_progress)
            for part, store in zip(parts, stores, strict=True):
                record_queries(part.setup, store)
            staffing.close()
            results = Results.of(folder, *map(read_run, stores))
            if folder:
                results.write_report()
            log.info("Finished: %s, with %d stored pieces reused", results.summary.status, results.summary.reused)
    return results


@dataclass(frozen=True)
class _Part:
    """The run on the test set, or that on the shifted set."""

    setup: Setup
    folder: Path | None
    on_progress: OnProgress
    digests: Digests
    header: Header
    accuracy: float
    """On a few clean images."""

    @classmethod
    def read(cls, setup: Setup, folder: Path | None, on_progress: OnProgress) -> "_Part":
        digests = read_digests(setup, on_progress)
        right, tried = try_some_images(setup)
        labels = [*map(setup.test.label, range(len(setup.test)))]
        header = with_gate(make_header(setup, digests, piece_count(setup)), setup.config, digests, labels)
        return cls(setup, folder, on_progress, digests, header, right / tried)

    def fill(self, store: Store, staffing: Staffing, cores: int) -> None:
        crew = staffing.crew(self.setup, cores, self.accuracy)
        try:
            run_rounds(self.setup, self.digests, store, self.on_progress, crew)
        except (CannotShipError, ChildProcessError) as error:
            if not staffing.optional:
                raise
            log.warning("Going on without workers: %s", error)
            staffing.close()
            run_rounds(self.setup, self.digests, store, self.on_progress)


def _places(folder: Path | None, on_progress: OnProgress) -> list[tuple[Path | None, OnProgress]]:
    def on_shifted_progress(stage: str, done: float, total: int) -> None:
        on_progress(f"shifted: {stage}", done, total)

    return [(folder, on_progress), (folder and folder / SHIFTED_FOLDER, on_shifted_progress)]


class _LogFile(logging.FileHandler):
    """On a full disk it says nothing: the store reports that."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def _logging_to(folder: Path | None) -> Iterator[None]:
    handler = _LogFile(folder / "run.log", encoding="utf-8") if folder else logging.NullHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    except BaseException:
        log.exception("Stopped")
        raise
    finally:
        log.setLevel(level)
        log.removeHandler(handler)
        handler.close()
