"""The settings of a run. Each is declared once, for the flag, the TOML key and the Python keyword."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from brinell.config.cases import CaseOptions
from brinell.config.certify import CertifyOptions
from brinell.config.execution import ExecutionOptions
from brinell.config.gate import GateOptions
from brinell.config.model import ModelOptions, OutputKind
from brinell.config.outsider import OutsiderOptions
from brinell.config.reading import read_options
from brinell.config.served import ServedOptions
from brinell.config.tests import Exposure, TestOptions

__all__ = ["Config", "Exposure", "OutputKind", "make_config"]


class Config(
    ExecutionOptions,
    ServedOptions,
    ModelOptions,
    GateOptions,
    CaseOptions,
    CertifyOptions,
    OutsiderOptions,
    TestOptions,
):
    """Every option of evaluate and check."""


def make_config(options: Mapping[str, Any], file: str | Path | None = None) -> Config:
    return read_options(Config, options, file)
