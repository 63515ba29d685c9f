"""Scores from a model's outputs alone."""

from collections.abc import Callable

import torch
from torch import Tensor


def confidence_log_odds(logits: Tensor, sigmoid_per_class: bool) -> Tensor:
    """The top probability p as log(p / (1 - p)), which does not round to a tie near 1."""
    top, chosen = logits.double().max(1, keepdim=True)
    if sigmoid_per_class:
        return top[:, 0]
    return top[:, 0] - logits.double().scatter(1, chosen, -torch.inf).logsumexp(1)


def max_logit(logits: Tensor) -> Tensor:
    return -logits.double().amax(1)


def energy(logits: Tensor) -> Tensor:
    return -logits.double().logsumexp(1)


def entropy(logits: Tensor) -> Tensor:
    return torch.as_tensor(torch.special.entr(logits.double().softmax(1)).sum(1))


FROM_LOGITS: dict[str, Callable[[Tensor], Tensor]] = {"max-logit": max_logit, "energy": energy, "entropy": entropy}
"""Each is larger for an input that seems unknown."""
