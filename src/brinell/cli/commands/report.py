"""brinell report"""

import brinell
from brinell.cli.outcome import conclude


def run(run: str, no_pictures: bool) -> int:
    results = brinell.open_run(run)
    return conclude(results.summary, results.write_report(pictures=not no_pictures))
