"""What natural.html is rendered with."""

from typing import Any

from brinell.analysis.summary import Summary
from brinell.report.natural import charts, wording
from brinell.store.run import Run


def natural_section(run: Run, summary: Summary) -> dict[str, Any]:
    return {"charts": charts, "wording": wording}
