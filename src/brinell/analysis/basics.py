"""What every part reads from a run."""

import numpy as np

from brinell.eps import headline_eps
from brinell.store.records import COUNTS, AttackRecord, ModelRecord
from brinell.store.run import Array, Run


def right_when_clean(run: Run) -> Array:
    return np.asarray(run.clean.predictions == run.clean.labels)


def attacked_images(run: Run) -> Array:
    """Those that a success rate divides by: right when clean, and in the criterion's scope."""
    return np.asarray(right_when_clean(run) & (run.measures.get(COUNTS, 1) > 0))


def image_side(model: ModelRecord) -> int:
    return min(model.input[1:])


def headline_of(attack: AttackRecord, model: ModelRecord) -> float:
    """The eps that the report leads with."""
    return headline_eps(attack.eps, attack.norm, image_side(model))


def attack_eps(run: Run) -> float | None:
    return headline_of(run.header.attack, run.header.model) if run.header.attack else None
