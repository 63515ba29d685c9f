"""What a run stores about its certificates."""

from typing import Any

from pydantic import BaseModel


class CertifiedHeader(BaseModel):
    def certified_identity(self) -> dict[str, Any]:
        return {}
