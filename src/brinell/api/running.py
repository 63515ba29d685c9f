"""A run from its set-up to its report."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from brinell.api.gating import ReadSet, with_gate
from brinell.api.results import SHIFTED_FOLDER, Results
from brinell.api.run_log import log, logging_to
from brinell.config import Config
from brinell.evaluation.case_stage import keep_cases, refuse_run_in_library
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


def run(
    model: Any, data: Any, settings: Config, folder: Path | None, on_progress: OnProgress, staffing: Staffing
) -> Results:
    if folder and settings.cases:
        # The deepest folder that a run writes, which stands for those above it.
        refuse_run_in_library(folder / SHIFTED_FOLDER, settings.cases)
    with ExitStack() as stack:
        cores = stack.enter_context(on_threads(settings.threads))
        setups = [stack.enter_context(set_up(model, data, settings, folder))]
        if settings.shifted is not None:
            setups.append(stack.enter_context(set_up_shifted(model, setups[0])))
        # Whatever can be refused is refused before anything is written.
        queries = planned_queries(setups)
        parts = [_Part.read(setups[0], "run", folder, on_progress, stack)]
        for shifted in setups[1:]:
            below = folder and folder / SHIFTED_FOLDER
            parts.append(_Part.read(shifted, "run on a shifted set", below, _as_shifted(on_progress), stack))
        sets = [ReadSet(part.header, part.digests, part.labels) for part in parts]
        parts[0] = replace(parts[0], header=with_gate(parts[0].header, settings, sets))
        stores = [part.store for part in parts]
        if folder:
            stack.enter_context(logging_to(folder))
        for part in parts:
            part.begin()
        announce_queries(setups[0], queries)
        for part in parts:
            part.fill(staffing, cores)
            keep_cases(part.setup, part.store, part.on_progress)
        for part in parts:
            record_queries(part.setup, part.store)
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
    title: str
    folder: Path | None
    on_progress: OnProgress
    stack: ExitStack
    digests: Digests
    header: Header
    accuracy: float
    """On a few clean images."""

    @classmethod
    def read(cls, setup: Setup, title: str, folder: Path | None, on_progress: OnProgress, stack: ExitStack) -> "_Part":
        digests = read_digests(setup, on_progress)
        right, tried = try_some_images(setup)
        header = make_header(setup, digests, piece_count(setup))
        return cls(setup, title, folder, on_progress, stack, digests, header, right / tried)

    @property
    def labels(self) -> list[int]:
        return [*map(self.setup.test.label, range(len(self.setup.test)))]

    @cached_property
    def store(self) -> Store:
        """Opened at its first use, and refused if it holds another run."""
        store = self.stack.enter_context(open_store(self.folder, write=True))
        store.refuse_another(self.header, self.title)
        return store

    def begin(self) -> None:
        self.store.begin(self.header)
        if self.folder:
            remove_drafts(self.folder)
        log.info("Started: %s", self.header.model_dump_json(exclude={"classes", "costs", "baseline"}))

    def fill(self, staffing: Staffing, cores: int) -> None:
        finished = len(self.store.pieces()) >= self.header.pieces
        crew = None if finished else staffing.crew(self.setup, cores, self.accuracy)
        try:
            run_rounds(self.setup, self.digests, self.store, self.on_progress, crew)
        except (CannotShipError, ChildProcessError) as error:
            if not staffing.optional:
                raise
            log.warning("Going on without workers: %s", error)
            staffing.close()
            run_rounds(self.setup, self.digests, self.store, self.on_progress)


def _as_shifted(on_progress: OnProgress) -> OnProgress:
    return lambda stage, done, total: on_progress(f"shifted: {stage}", done, total)
