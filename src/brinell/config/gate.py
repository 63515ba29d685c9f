"""The limits that a release must keep."""

from pathlib import Path
from typing import Annotated

from brinell.config.fields import Flag, Options


class GateOptions(Options):
    baseline: Annotated[Path | None, Flag("RUN", names="paths")] = None
    """An earlier run on the same images. The gate fails on any significant worsening."""
