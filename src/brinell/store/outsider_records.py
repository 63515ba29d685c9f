"""What a run stores about its black-box attacks."""

from typing import Any, NamedTuple

from pydantic import BaseModel

from brinell.config.outsider import Access

BLACK_BOX = "black-box"
"""The stage that attacks a sample with less access than the run has."""
BEFORE_BLACK_BOX = "distance before the black-box test"


class OutsiderMeasures(NamedTuple):
    """The names of what is stored about each image that an outsider attacked, at the headline eps."""

    position: str
    needed: str
    """The queries up to the first failure; inf without one."""
    spent: str

    @classmethod
    def of(cls, access: Access) -> "OutsiderMeasures":
        return cls(*(f"with {access}: {name}" for name in cls._fields))


class OutsiderNotes(BaseModel):
    """Among the details of a piece."""

    learned_with: list[Access] = []
    """The kinds of access with which the search learned from other images."""


class SurrogateRecord(BaseModel):
    name: str
    sha256: str


class OutsiderHeader(BaseModel):
    access: Access = "white-box"
    queries: int | None = None
    """The limit per image on all that the attacks ask. None for white-box access without --queries."""
    outsiders: dict[Access, int] = {}
    """By access, the queries per image of the search itself, without the checks that follow it."""
    surrogates: tuple[SurrogateRecord, ...] = ()

    def outsider_identity(self) -> dict[str, Any]:
        return {
            "access": self.access,
            "queries": self.queries,
            "surrogates": [surrogate.sha256 for surrogate in self.surrogates],
        }
