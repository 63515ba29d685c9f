"""The key of summary.json about the gate."""

from typing import Literal

from brinell.analysis.comparison.layout import Pair
from brinell.analysis.layout import Record

Status = Literal["passed", "failed", "inconclusive"]


class GateCheck(Record):
    name: str
    """The same from run to run, so that a CI system can follow it."""
    status: Status
    message: str
    value: float | None = None
    """Null where it is undefined, for a knee beyond the sweep, and for a check that is no limit."""
    limit: float | None = None


class Gate(Record):
    status: Status
    """failed if any check failed; else inconclusive if any was."""
    passed: bool
    checks: list[GateCheck]
    baseline: Pair | None
    """The comparison with the baseline. Each list of flipped images is cut after the first 50."""

    @property
    def reasons(self) -> list[str]:
        """Why it did not pass, the failures first."""
        return [
            check.message for status in ("failed", "inconclusive") for check in self.checks if check.status == status
        ]
