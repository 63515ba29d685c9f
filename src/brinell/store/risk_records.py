"""What a run stores about costs and exposure."""

from typing import Any

from pydantic import BaseModel


class RiskHeader(BaseModel):
    def risk_identity(self) -> dict[str, Any]:
        return {}
