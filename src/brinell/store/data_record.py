"""What identifies a set of images."""

from pydantic import BaseModel


class DataRecord(BaseModel):
    source: str
    sha256: str
    images: int
    available: int
    labels: str | None = None
