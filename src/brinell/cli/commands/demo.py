"""brinell demo"""

import shlex
from pathlib import Path

from brinell.cli.bars import progress_bars
from brinell.cli.hardening import conclude_hardening
from brinell.cli.outcome import conclude
from brinell.demo.example import harden_demo, run_demo
from brinell.errors import printable
from brinell.report.files import REPORT_NAME


def run(out: str, harden: bool) -> int:
    with progress_bars() as on_progress:
        demo = run_demo(Path(out), on_progress)
    status = conclude(demo.results.summary, Path(out, REPORT_NAME))
    if not harden:
        print(printable(f"Next, harden the model from these findings: brinell demo --harden --out {shlex.quote(out)}"))
        return status
    with progress_bars() as on_progress:
        hardened = harden_demo(demo, Path(out), on_progress)
    return max(status, conclude_hardening(hardened))
