"""The model's own confidence."""

import torch
from torch import Tensor


def confidence_log_odds(logits: Tensor, sigmoid_per_class: bool) -> Tensor:
    """The top probability p as log(p / (1 - p)), which does not round to a tie near 1."""
    top, chosen = logits.double().max(1, keepdim=True)
    if sigmoid_per_class:
        return top[:, 0]
    return top[:, 0] - logits.double().scatter(1, chosen, -torch.inf).logsumexp(1)
