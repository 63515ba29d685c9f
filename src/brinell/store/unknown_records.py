"""What a run stores about its unknown inputs."""

from typing import Any

from pydantic import BaseModel

from brinell.store.data_record import DataRecord


class UnknownHeader(BaseModel):
    ood: dict[str, DataRecord]

    def unknown_identity(self) -> dict[str, Any]:
        return {"unknown inputs": {name: data.sha256 for name, data in self.ood.items()}}
