"""brinell report"""

from pathlib import Path
from typing import Any

import brinell
from brinell.cli.outcome import conclude
from brinell.config.fields import flag_of
from brinell.report.files import withdraw_pass
from brinell.store.amendments import read_amendments


def run(run: str, no_pictures: bool, config: str | None, **options: Any) -> int:
    withdraw_pass(Path(run))
    results = brinell.open_run(run, config=config, **options)
    if dropped := sorted(read_amendments(Path(run)).gate_options - results.amendments.gate_options):
        print(f"This gate replaces the last report's, and leaves out its {', '.join(map(flag_of, dropped))}.")
    return conclude(results.summary, results.write_report(pictures=not no_pictures))
