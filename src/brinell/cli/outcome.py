"""End a command that has results."""

from pathlib import Path

from brinell.analysis.summary import Summary
from brinell.cli import terminal
from brinell.cli.comparison import show_gate
from brinell.cli.status import DONE, GATE_FAILED, INCONCLUSIVE


def conclude(summary: Summary, page: Path) -> int:
    """Print the summary, and return the exit status."""
    terminal.show_summary(summary, page)
    if summary.gate is None:
        return DONE if summary.status == "done" else INCONCLUSIVE
    show_gate(summary.gate)
    return {"passed": DONE, "failed": GATE_FAILED, "inconclusive": INCONCLUSIVE}[summary.gate.status]
