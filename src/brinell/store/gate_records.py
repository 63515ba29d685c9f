"""What a run stores about its gate. None of it changes what is measured."""

from pydantic import BaseModel

from brinell.config.gate import LimitOptions


class PackedRun(BaseModel):
    header: str
    contents: dict[str, list[str]]
    """The names of the arrays, by kind and in their order."""
    arrays: str
    """An npz file, in base64."""


class Baseline(BaseModel):
    """The baseline's outcomes, so that the gate can be worked out again after its folder has gone."""

    name: str
    conclusive: bool
    run: PackedRun
    shifted: PackedRun | None


class GateHeader(BaseModel):
    limits: LimitOptions = LimitOptions()
    baseline: Baseline | None = None
    unsearched: str | None = None
    """Where costs were applied after the run: their severe confusions that no search aimed at, in words."""
