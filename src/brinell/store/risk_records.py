"""What a run stores about costs and exposure."""

from typing import Any

from pydantic import BaseModel

from brinell.config import Exposure

SEVERITIES = range(1, 6)
SEVERE = 4
"""An error of this severity or more is severe."""
SEARCHED = range(SEVERE, SEVERITIES.stop)
"""The severities that get a targeted search."""
UNLISTED = 3
"""The severity of a confusion that the costs leave out, and of an answer of NaN."""
ANY = -1
"""In place of a class in the costs."""

SEVERE_SEARCH = "severe errors"


def severe_measures(severity: int) -> tuple[str, str]:
    """The names of the distance to an error at least this severe, and of the answer there."""
    return f"distance to severity {severity}", f"answer of severity {severity}"


class Costs(BaseModel):
    source: str
    listed: dict[int, dict[int, int]]
    """Severities by true and predicted class. Only what the user listed is held."""

    @property
    def count(self) -> int:
        return sum(map(len, self.listed.values()))

    @property
    def default(self) -> int:
        return self.listed.get(ANY, {}).get(ANY, UNLISTED)

    def severity(self, label: int, prediction: int) -> int:
        """0 for a right answer. A pair of classes wins over ANY, and of two rules with ANY the graver wins."""
        if prediction == label:
            return 0
        if prediction < 0:
            return UNLISTED
        own, general = self.listed.get(label, {}), self.listed.get(ANY, {})
        return own.get(prediction) or max(own.get(ANY, 0), general.get(prediction, 0)) or general.get(ANY, UNLISTED)

    def row(self, label: int, class_count: int) -> list[int]:
        return [self.severity(label, prediction) for prediction in range(class_count)]


class RiskHeader(BaseModel):
    costs: Costs | None = None
    severe_targets: str | None = None
    """A hash of the confusions that are searched for; None where there is no such search."""
    exposure: Exposure | None = None
    severe_limit: float | None = None

    def risk_identity(self) -> dict[str, Any]:
        return {f"costs of severity {SEVERE} or more": self.severe_targets}
