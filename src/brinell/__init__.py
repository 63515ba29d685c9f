"""Brinell: robustness tests for image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from brinell.errors import InputError

if TYPE_CHECKING:
    from brinell.api.attack import AttackResult, attack
    from brinell.api.certify import Certificates, Smoothed, certify
    from brinell.api.check import Check, check
    from brinell.api.compare import Comparison, compare
    from brinell.api.corrupt import corrupt
    from brinell.api.evaluate import evaluate
    from brinell.api.harden import Hardened, harden
    from brinell.api.replay import Replay, replay
    from brinell.api.results import Results, open_run

__all__ = [
    "AttackResult",
    "Certificates",
    "Check",
    "Comparison",
    "Hardened",
    "InputError",
    "Replay",
    "Results",
    "Smoothed",
    "attack",
    "certify",
    "check",
    "compare",
    "corrupt",
    "evaluate",
    "harden",
    "open_run",
    "replay",
]

_HOMES = {
    "AttackResult": "attack",
    "Certificates": "certify",
    "Check": "check",
    "Comparison": "compare",
    "Hardened": "harden",
    "Replay": "replay",
    "Results": "results",
    "Smoothed": "certify",
    "open_run": "results",
}


def _load(name: str) -> Any:
    # Importing torch takes seconds, which --help and report should not wait for.
    if name not in __all__:
        raise AttributeError(f"module 'brinell' has no attribute {name!r}")
    return getattr(import_module(f"brinell.api.{_HOMES.get(name, name)}"), name)


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
