"""What a run stores about its black-box attacks."""

from typing import Any

from pydantic import BaseModel


class OutsiderHeader(BaseModel):
    def outsider_identity(self) -> dict[str, Any]:
        return {}
