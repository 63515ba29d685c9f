"""Tell whether a model is random."""

import pickle
import random

import numpy as np
import torch
from torch import Tensor

from brinell.core.model import Forward
from brinell.models.trial import gap

DRAWS = 8
"""How many draws a search averages over."""

# A model that flips a coin for each call gives the same answer twice half of the time.
_REPEATS_IF_IT_DRAWS = 40
# Of one image, for a model that may have a generator of its own.
_CHEAP_REPEATS = 12


@torch.no_grad()
def first_and_spread(deployed: Forward, probe: Tensor) -> tuple[Tensor, float]:
    """The logits of one call, and how far those of further calls lie from them."""
    before = _random_state(probe.device)
    logits = deployed(probe)
    if _random_state(probe.device) != before:
        return logits, max(gap(deployed(probe), logits) for _ in range(_REPEATS_IF_IT_DRAWS))
    alone = [deployed(probe[:1]) for _ in range(_CHEAP_REPEATS)]
    return logits, max(gap(deployed(probe), logits), *(gap(again, alone[0]) for again in alone))


def _random_state(device: torch.device) -> bytes:
    tensors = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return pickle.dumps(([state.numpy() for state in tensors], random.getstate(), np.random.get_state()))  # noqa: NPY002
