"""brinell.evaluate"""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brinell.config import make_config
from brinell.execution.staffing import Staffing
from brinell.progress import OnProgress, silent
from brinell.report.files import withdraw_pass
from brinell.store.database import check_run_folder

if TYPE_CHECKING:
    from brinell.api.results import Results


def evaluate(
    model: Any,
    data: Any,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    on_progress: OnProgress = silent,
    **options: Any,
) -> "Results":
    """Run the clean baseline and every test, and write the run into the folder `out`, if given.

    `model` is a torch module, a callable or a name; `data` is a path, a dataset or (images, labels).
    `options` are those of the command line, and override the TOML file `config`.
    The same call again resumes the run.
    """
    folder = None if out is None else Path(out)
    if folder:
        withdraw_pass(folder)
    settings = make_config(options, config)
    if folder:
        check_run_folder(folder)
    with closing(Staffing(settings, model)) as staffing:
        from brinell.api.running import run  # noqa: PLC0415 - the workers import torch meanwhile

        return run(model, data, settings, folder, on_progress, staffing)
