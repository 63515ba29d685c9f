"""brinell.evaluate"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brinell.api.gating import with_gate
from brinell.api.results import SHIFTED_FOLDER, Results
from brinell.config import make_config
from brinell.evaluation.case_stage import keep_cases
from brinell.evaluation.header import make_header
from brinell.evaluation.plan import piece_count
from brinell.evaluation.sanity import sample_accuracy
from brinell.evaluation.served_stage import announce_queries, record_queries
from brinell.evaluation.setup import Setup, set_up
from brinell.evaluation.shifted import for_shifted_set
from brinell.evaluation.task import Digests
from brinell.execution.local import read_digests, run_rounds
from brinell.progress import OnProgress, silent
from brinell.store.database import check_run_folder, open_store
from brinell.store.records import Header
from brinell.store.run import read_run

log = logging.getLogger("brinell")
log.addHandler(logging.NullHandler())


def evaluate(
    model: Any,
    data: Any,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    on_progress: OnProgress = silent,
    **options: Any,
) -> Results:
    """Run the clean baseline and every test, and write the run into the folder `out`, if given.

    `model` is a torch module, a callable or a name; `data` is a path, a dataset or (images, labels).
    `options` are those of the command line, and override the TOML file `config`.
    The same call again resumes the run.
    """
    settings, folder = make_config(options, config), None if out is None else Path(out)
    if folder:
        check_run_folder(folder)
    with ExitStack() as stack:
        setups = [stack.enter_context(set_up(model, data, settings, folder))]
        if settings.shifted is not None:
            setups.append(stack.enter_context(set_up(model, settings.shifted, for_shifted_set(setups[0]), folder)))
        # Whatever can be refused is refused before anything is written.
        parts = [_Part.read(setup, *where) for setup, where in zip(setups, _places(folder, on_progress), strict=False)]
        stores = [stack.enter_context(open_store(part.folder, write=True)) for part in parts]
        for part, store, what in zip(parts, stores, ("run", "run on a shifted set"), strict=False):
            store.refuse_another(part.header, what)
        for part, store in zip(parts, stores, strict=True):
            store.begin(part.header)
        with _logging_to(folder):
            for part, store in zip(parts, stores, strict=True):
                log.info("Started: %s", part.header.model_dump_json(exclude={"classes", "costs"}))
                announce_queries(part.setup)
                run_rounds(part.setup, part.digests, store, part.on_progress)
                keep_cases(part.setup, store, part.on_progress)
                record_queries(part.setup, store)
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

    @classmethod
    def read(cls, setup: Setup, folder: Path | None, on_progress: OnProgress) -> "_Part":
        digests = read_digests(setup, on_progress)
        sample_accuracy(setup)
        header = with_gate(make_header(setup, digests, piece_count(setup)), setup.config)
        return cls(setup, folder, on_progress, digests, header)


def _places(folder: Path | None, on_progress: OnProgress) -> list[tuple[Path | None, OnProgress]]:
    def on_shifted_progress(stage: str, done: float, total: int) -> None:
        on_progress(f"shifted: {stage}", done, total)

    return [(folder, on_progress), (folder and folder / SHIFTED_FOLDER, on_shifted_progress)]


@contextmanager
def _logging_to(folder: Path | None) -> Iterator[None]:
    handler = logging.FileHandler(folder / "run.log", encoding="utf-8") if folder else logging.NullHandler()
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
