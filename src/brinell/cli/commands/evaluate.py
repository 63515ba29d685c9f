"""brinell evaluate"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import brinell
from brinell.cli.bars import progress_bars
from brinell.cli.notices import showing_notices
from brinell.cli.outcome import conclude
from brinell.progress import OnProgress
from brinell.report.files import REPORT_NAME


def run(model: str, data: str, out: str, config: str | None, **options: Any) -> int:
    with progress_bars() as show, showing_notices(), _quick_start(show) as on_progress:
        results = brinell.evaluate(model, data, out=out, config=config, on_progress=on_progress, **options)
    return conclude(results.summary, Path(out, REPORT_NAME))


@contextmanager
def _quick_start(show: OnProgress) -> Iterator[OnProgress]:
    """Searching torch's modules for garbage costs seconds at the start and the end, which workers cannot share."""

    def on_progress(stage: str, done: float, total: int) -> None:
        if not gc.isenabled():
            gc.collect()
            gc.freeze()
            gc.enable()
        show(stage, done, total)

    gc.disable()
    try:
        yield on_progress
    finally:
        gc.enable()
