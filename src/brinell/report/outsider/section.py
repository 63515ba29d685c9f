"""What this part's template needs."""

from typing import Any

from brinell.analysis.summary import Summary
from brinell.store.run import Run


def outsider_section(run: Run, summary: Summary) -> dict[str, Any]:
    return {}
