"""What unknown.html is rendered with."""

from typing import Any

from brinell.analysis.summary import Summary
from brinell.report.unknown import charts
from brinell.store.run import Run


def unknown_section(run: Run, summary: Summary) -> dict[str, Any]:
    return {"charts": charts}
