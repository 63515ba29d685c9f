"""The model's answers to one set of images, read back as arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brinell.store.database import Store
from brinell.store.records import Answer


@dataclass(frozen=True)
class Answers:
    names: list[str]
    digests: list[bytes]
    """Of each image's content, by which two runs are joined."""
    labels: NDArray[Any]
    predictions: NDArray[Any]
    """Negative where the model returned NaN."""
    log_odds: NDArray[Any]


def read_answers(store: Store, dataset: str) -> Answers:
    rows = store.rows(Answer, dataset=dataset)
    return Answers(
        [row.name for row in rows],
        [row.digest for row in rows],
        np.array([row.label for row in rows]),
        np.array([row.prediction for row in rows]),
        np.array([row.log_odds for row in rows], dtype=float),
    )
