"""brinell evaluate"""

from pathlib import Path
from typing import Any

import brinell
from brinell.cli.bars import progress_bars
from brinell.cli.outcome import conclude
from brinell.report.files import REPORT_NAME


def run(model: str, data: str, out: str, config: str | None, **options: Any) -> int:
    with progress_bars() as on_progress:
        results = brinell.evaluate(model, data, out=out, config=config, on_progress=on_progress, **options)
    return conclude(results.summary, Path(out, REPORT_NAME))
