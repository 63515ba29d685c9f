"""What a case is, and what a run stores about its case library."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from brinell.eps import NormName

# A run first draws a token, by which the library knows it when it is resumed.
TOKEN_STAGE, CASE_STAGE = "case token", "cases"

# The names of blobs. That of a failure is followed by what found it.
CASE_BLOBS = "case "
CLEAN_BLOB, FAILURE_BLOB = f"{CASE_BLOBS}clean", f"{CASE_BLOBS}failure, "
# What a failure's blob holds in place of a Find.
NO_FILE, NO_ROOM = b"no file", b"no room"

CLEARLY = 1.1
"""Two searches of one model differ by less than this factor on most images."""

ADVERSARIAL = "adversarial"
Status = Literal["still failing", "fixed", "failing again", "damaged"]
Shape = tuple[int, int, int]
Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
"""Of a picture's pixels. It is the only thing that a file's name is made from."""


def class_name(classes: Sequence[str], index: int) -> str:
    return classes[index] if index >= 0 else "no answer (NaN)"


class Failure(BaseModel):
    """Classes are output numbers of the model that failed."""

    test: str
    """ADVERSARIAL, or the name of a kind of bad photo."""
    strength: str = ""
    """Of a bad photo, in words."""
    norm: NormName
    distance: float = Field(ge=0, allow_inf_nan=False)
    """Between the two files."""
    eps: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Of an attack: the smallest radius searched that holds the file."""
    unrounded_distance: float | None = None
    """Of an attack: that of the closest failure found, before it had to fit in 8 bits."""
    label: int = Field(ge=0)
    prediction: int
    wanted: tuple[Annotated[int, Field(ge=0)], ...] = ()
    """The answers that count as a failure; empty for any wrong one."""
    confidence: float | None = Field(None, gt=0, lt=1)
    """A right answer with a lower probability is a failure too."""

    @property
    def difficulty(self) -> float:
        return self.unrounded_distance or self.distance


class Find(NamedTuple):
    """One image's failure, as a blob holds it."""

    failure: Failure
    png: bytes

    def pack(self) -> bytes:
        return self.failure.model_dump_json().encode() + b"\n" + self.png

    @classmethod
    def unpack(cls, content: bytes) -> Self:
        line, _, png = content.partition(b"\n")
        return cls(Failure.model_validate_json(line), png)


class Case(Failure):
    id: Hash
    """That of the failing picture."""
    clean: Hash
    image: str
    """The name of the test image."""

    @property
    def file(self) -> str:
        return f"cases/{self.id}.png"

    @property
    def clean_file(self) -> str:
        return f"clean/{self.clean}.png"


class Origin(BaseModel):
    """The run that added some cases."""

    model: str
    sha256: str
    shape: Shape
    classes: tuple[str, ...]
    date: str

    def class_name(self, index: int) -> str:
        return class_name(self.classes, index)

    def criterion(self, case: Failure) -> str:
        if case.wanted:
            return "read as " + " or ".join(map(self.class_name, case.wanted))
        return "any wrong answer" if case.confidence is None else f"wrong, or less sure than {case.confidence:g}"


class Named(BaseModel):
    """One case, for a list in a report."""

    file: str
    """From the library's folder."""
    image: str
    test: str
    label: str
    prediction: str
    norm: NormName
    distance: float
    fixed_on: str | None = None
    """For a case that fails again: the latest model that got it right."""


class Tally(BaseModel):
    """How the cases that a library already held fared on a model."""

    still_failing: int
    fixed: int
    """Saved files that do not fool this model. That does not show it to be more robust."""
    regressed: int
    """Cases of the library that had been fixed, and that fail again on this model."""
    damaged: int
    """Cases with a missing or damaged file. They are not scored."""
    first_regressed: list[Named]
    first_damaged: list[str]
    """The files, from the library's folder."""

    @property
    def replayed(self) -> int:
        return self.still_failing + self.fixed + self.regressed


class Intake(BaseModel):
    """What became of a run's failures."""

    added: int = 0
    duplicates: int = 0
    """The library had the same picture, or a failure about as close of the same image, test and model."""
    over_limit: int = 0
    """Left out for the size limit."""
    not_as_file: int = 0
    """Left out because no 8-bit file was found that fools the model."""


class CaseNotes(Intake, Tally):
    """The details of the piece CASE_STAGE."""

    library: str
    limit_bytes: int
    library_bytes: int
    library_cases: int
    easiest: list[Named]
    """The library's attacks on this model, in this norm, that needed the smallest change."""
    hardest: list[Named]


class CaseHeader(BaseModel):
    keeps_cases: bool = False

    def case_identity(self) -> dict[str, Any]:
        """Without --cases no pictures are stored. Which library they go to can change."""
        return {"use of --cases": self.keeps_cases}
