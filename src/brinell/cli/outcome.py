"""End a command that has results."""

from pathlib import Path

from brinell.analysis.summary import Summary
from brinell.cli import terminal
from brinell.cli.status import DONE, INCONCLUSIVE


def conclude(summary: Summary, page: Path) -> int:
    """Print the summary, and return the exit status."""
    terminal.show_summary(summary, page)
    return DONE if summary.status == "done" else INCONCLUSIVE
