"""Brinell: robustness tests for image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from brinell.errors import InputError

if TYPE_CHECKING:
    from brinell.api.attack import AttackResult, attack
    from brinell.api.check import Check, check
    from brinell.api.corrupt import corrupt
    from brinell.api.evaluate import evaluate
    from brinell.api.results import Results, open_run

__all__ = ["AttackResult", "Check", "InputError", "Results", "attack", "check", "corrupt", "evaluate", "open_run"]

_HOMES = {"AttackResult": "attack", "Check": "check", "Results": "results", "open_run": "results"}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which --help and report should not wait for.
    if name not in __all__:
        raise AttributeError(f"module 'brinell' has no attribute {name!r}")
    return getattr(import_module(f"brinell.api.{_HOMES.get(name, name)}"), name)


def __dir__() -> list[str]:
    return __all__
