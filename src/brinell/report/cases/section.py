"""What this part's template needs."""

from typing import Any

from brinell.analysis.summary import Summary
from brinell.eps import SCALES
from brinell.report.cases import wording
from brinell.store.run import Run


def cases_section(run: Run, summary: Summary) -> dict[str, Any]:
    return {"wording": wording, "norms": {name: scale.title for name, scale in SCALES.items()}}
