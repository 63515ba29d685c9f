"""What a search found out about a model, and what it did about it, in words for the report."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal[
    "missing",
    "blocked",
    "zero",
    "nan",
    "saturated",
    "flat",
    "noisy",
    "random",
    "unstable",
    "random-search",
    "unbounded",
    "black-box",
]


class Finding(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    kind: Kind
    found: str
    done: str
    doubt: bool = False
    """Whether what was done may not have been enough. The run is then inconclusive."""

    def __str__(self) -> str:
        return f"{self.found} {self.done}"


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding of each kind from several shards: the first that leaves doubt, else the first."""
    by_kind: dict[Kind, Finding] = {}
    for finding in findings:
        if finding.kind not in by_kind or finding.doubt > by_kind[finding.kind].doubt:
            by_kind[finding.kind] = finding
    return list(by_kind.values())


def rejected_text(attack: str, count: int) -> str:
    return f"The attack {attack} returned {count:,} images outside eps or [0, 1]. They were not counted."
