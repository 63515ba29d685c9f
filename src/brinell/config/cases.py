"""The options of the case library."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from brinell.config.fields import Flag, Options
from brinell.config.model import ModelOptions
from brinell.config.outsider import OutsiderOptions
from brinell.config.served import ServedOptions
from brinell.config.tests import Effort, TestOptions

_OF_A_RUN = TestOptions.model_fields


class CaseOptions(Options):
    cases: Annotated[Path | None, Flag("DIR", names="paths")] = None
    """A case library: its cases are replayed, and every failure found is added to it."""
    cases_limit: Annotated[float, Field(gt=0, le=1e9), Flag("MB")] = 1000
    """The size in megabytes at which the case library takes no more cases (default: 1000)."""

    @property
    def case_bytes(self) -> int:
        return round(self.cases_limit * 1e6)


class ReplayOptions(ServedOptions, OutsiderOptions, ModelOptions):
    """Every option of replay."""

    effort: Annotated[Effort, _OF_A_RUN["effort"]] = "standard"
    seed: Annotated[int, _OF_A_RUN["seed"]] = 0
    allow_chance: Annotated[bool, _OF_A_RUN["allow_chance"]] = False
    out: Annotated[Path | None, Flag("DIR", names="paths")] = None
    """The folder for replay.json and replay.csv (default: last-replay in the library)."""
    read_only: bool = False
    """Leave the library as it is: this model does not enter its history."""
    forget_damaged: bool = False
    """Take the cases whose files are missing or damaged out of the library."""
