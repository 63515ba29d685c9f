"""The options of the case library."""

from pathlib import Path
from typing import Annotated

from brinell.config.fields import Flag, Options
from brinell.config.model import ModelOptions


class CaseOptions(Options):
    cases: Annotated[Path | None, Flag("DIR", names="paths")] = None
    """A case library: its cases are replayed, and every failure found is added to it."""


class ReplayOptions(ModelOptions):
    """Every option of replay."""
