"""What a run stores about its case library."""

from typing import Any

from pydantic import BaseModel


class CaseHeader(BaseModel):
    def case_identity(self) -> dict[str, Any]:
        return {}
