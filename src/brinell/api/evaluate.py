"""brinell.evaluate"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from brinell.analysis.figures import summarise
from brinell.api.results import Results
from brinell.config import make_config
from brinell.evaluation.header import make_header
from brinell.evaluation.plan import piece_count
from brinell.evaluation.sanity import sample_accuracy
from brinell.evaluation.setup import set_up
from brinell.execution.local import read_digests, run_rounds
from brinell.progress import OnProgress, silent
from brinell.store.database import check_run_folder, open_store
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
    with set_up(model, data, settings) as setup:
        digests = read_digests(setup, on_progress)
        sample_accuracy(setup)
        header = make_header(setup, digests, piece_count(setup))
        with open_store(folder, write=True) as store:
            store.begin(header)
            with _logging_to(folder):
                log.info("Started: %s", header.model_dump_json(exclude={"classes"}))
                run_rounds(setup, digests, store, on_progress)
                run = read_run(store)
                results = Results(summarise(run), folder, run)
                if folder:
                    results.write_report()
                log.info("Finished: %s, with %d stored pieces reused", results.summary.status, run.header.reused)
    return results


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
