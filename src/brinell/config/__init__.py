"""The settings of a run. Each is declared once, for the flag, the TOML key and the Python keyword."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from brinell.config.cases import CaseOptions
from brinell.config.certify import CertifyOptions
from brinell.config.execution import ExecutionOptions
from brinell.config.fields import as_list
from brinell.config.gate import GateOptions
from brinell.config.model import ModelOptions, OutputKind
from brinell.config.outsider import OutsiderOptions
from brinell.config.reading import read_options
from brinell.config.served import ServedOptions
from brinell.config.tests import Exposure, TestOptions

__all__ = ["Config", "Exposure", "OutputKind", "make_config", "unused_options"]

_OF_ONE_TEST = {
    "adversarial": ("norm", "eps", "attacks", "criterion", "target", "benign", "malicious", "queries", "surrogate"),
    "natural": ("corruptions", "severities"),
    "ood": ("ood", "reject", "features"),
}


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
    """One file serves any --only: it asks for no certificates where the adversarial test is left out."""
    attacked = "adversarial" not in _left_out(options)
    return read_options(Config, options, file, passed_over=() if attacked else CertifyOptions.model_fields)


def unused_options(options: Mapping[str, Any]) -> list[str]:
    """Those given for a test that --only leaves out."""
    return [name for test in _left_out(options) for name in _OF_ONE_TEST[test] if options.get(name) is not None]


def _left_out(options: Mapping[str, Any]) -> list[str]:
    only = as_list(options.get("only"))
    return [test for test in _OF_ONE_TEST if isinstance(only, list) and test not in only]
