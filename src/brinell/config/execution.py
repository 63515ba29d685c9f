"""The options that say where the work is done."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from brinell.config.fields import COUNT, Flag, Options, Word
from brinell.errors import InputError


class ExecutionOptions(Options):
    workers: Annotated[Annotated[int, Field(gt=0, le=256)] | Literal["auto"] | None, Word, COUNT] = None
    """Work in this many local processes, one per GPU where there are GPUs. It changes no result
    (default: auto, which spreads a long run on a CPU over up to 8)."""
    threads: Annotated[PositiveInt, Field(le=1024), COUNT] = 1
    """CPU threads in each process. Another count rounds sums differently (default: 1)."""
    cluster: Annotated[str | None, Flag("ADDRESS")] = None
    """Work on the Dask cluster whose scheduler has this address, such as tcp://10.0.0.5:8786."""
    cluster_wait: Annotated[float, Field(gt=0, allow_inf_nan=False), Flag("SECONDS")] = 60
    """How long to wait while the cluster has no worker (default: 60)."""

    @model_validator(mode="after")
    def _check_cluster(self) -> Self:
        if self.cluster is not None and not re.fullmatch(r"((tcp|tls)://)?[^/\s]+:\d{1,5}", self.cluster):
            raise InputError(f"--cluster cannot be {self.cluster!r}: give an address such as tcp://10.0.0.5:8786.")
        if self.cluster and isinstance(self.workers, int):
            raise InputError("--workers starts local processes, and --cluster uses those of Dask: give one of them.")
        return self
