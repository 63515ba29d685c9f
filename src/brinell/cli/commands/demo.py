"""brinell demo"""

from pathlib import Path

from brinell.cli.bars import progress_bars
from brinell.cli.outcome import conclude
from brinell.demo.example import run_demo
from brinell.report.files import REPORT_NAME


def run(out: str, harden: bool) -> int:
    with progress_bars() as on_progress:
        results = run_demo(Path(out), on_progress)
    return conclude(results.summary, Path(out, REPORT_NAME))
