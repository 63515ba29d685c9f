"""What a run stores about its bad photos."""

from typing import Any

from pydantic import BaseModel


class SweepRecord(BaseModel):
    title: str
    unit: str
    strengths: tuple[float, ...]


class NaturalHeader(BaseModel):
    natural: dict[str, SweepRecord]

    def natural_identity(self) -> dict[str, Any]:
        return {"natural sweeps": {name: sweep.strengths for name, sweep in self.natural.items()}}
