"""brinell report"""

from pathlib import Path
from typing import Any

import brinell
from brinell.cli.outcome import conclude
from brinell.report.files import withdraw_pass


def run(run: str, no_pictures: bool, config: str | None, **options: Any) -> int:
    withdraw_pass(Path(run))
    results = brinell.open_run(run, config=config, **options)
    return conclude(results.summary, results.write_report(pictures=not no_pictures))
