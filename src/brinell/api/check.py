"""brinell.check"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brinell.config import make_config
from brinell.eps import tiny_eps_note
from brinell.evaluation.estimate import estimate_seconds
from brinell.evaluation.natural_stage import natural_header
from brinell.evaluation.risk_stage import risk_header
from brinell.evaluation.sanity import sample_accuracy
from brinell.evaluation.setup import Setup, set_up
from brinell.evaluation.shifted import for_shifted_set
from brinell.store.records import ModelRecord
from brinell.store.risk_records import Costs


@dataclass(frozen=True)
class Check:
    model: ModelRecord
    device: str
    classes: tuple[str, ...]
    labels: str
    """How the labels were matched to the classes."""
    images: int
    unknown_images: dict[str, int]
    corruptions: tuple[str, ...]
    costs: Costs | None
    correct: int
    tried: int
    seconds: float
    """A rough estimate of the time that evaluate would take."""
    remarks: tuple[str, ...]


def check(model: Any, data: Any, *, config: str | Path | None = None, **options: Any) -> Check:
    """Try the arguments of `evaluate` on a few images. Raises InputError where it would refuse them."""
    with set_up(model, data, make_config(options, config)) as setup:
        for others in setup.ood.values():
            others.batch([0])
        natural, risk = natural_header(setup), risk_header(setup)
        correct, tried = sample_accuracy(setup)
        seconds = estimate_seconds(setup, correct / tried) + _shifted_seconds(model, setup)
        return Check(
            setup.record,
            str(setup.prepared.model.device),
            setup.labelling.classes,
            setup.labelling.origin,
            len(setup.test),
            {name: len(others) for name, others in setup.ood.items() if setup.config.ood},
            tuple(natural.natural),
            risk.costs,
            correct,
            tried,
            seconds,
            (*setup.test.source.notes, *filter(None, [tiny_eps_note(setup.config.eps, setup.config.norm)])),
        )


def _shifted_seconds(model: Any, setup: Setup) -> float:
    if setup.config.shifted is None:
        return 0
    with set_up(model, setup.config.shifted, for_shifted_set(setup)) as shifted:
        correct, tried = sample_accuracy(shifted)
        return estimate_seconds(shifted, correct / tried)
