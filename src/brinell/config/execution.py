"""The options that say where the work is done. They change no result."""

from typing import Annotated

from pydantic import PositiveInt

from brinell.config.fields import COUNT, Flag, Options


class ExecutionOptions(Options):
    workers: Annotated[PositiveInt | None, COUNT] = None
    """Work in this many local processes, one per GPU where there are GPUs."""
    cluster: Annotated[str | None, Flag("ADDRESS")] = None
    """Work on the Dask cluster whose scheduler has this address."""
