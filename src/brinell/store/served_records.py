"""What a run stores about its served model."""

from typing import Any

from pydantic import BaseModel


class ServedHeader(BaseModel):
    def served_identity(self) -> dict[str, Any]:
        return {}
