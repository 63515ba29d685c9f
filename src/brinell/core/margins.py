"""Margins: how far the true class leads. A negative margin is a wrong answer."""

import torch
from torch import Tensor

NO_ANSWER = -1


def rival_margins(logits: Tensor, labels: Tensor) -> Tensor:
    """The true logit minus each rival's. The true class gets inf, and a NaN answer -inf."""
    margins = logits.gather(1, labels[:, None]) - logits
    margins = margins.masked_fill(margins.isnan(), -torch.inf)
    return margins.scatter(1, labels[:, None], torch.inf)


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    return rival_margins(logits, labels).amin(1)


def predictions(logits: Tensor) -> Tensor:
    """The chosen class, or NO_ANSWER where the model returned NaN."""
    return logits.argmax(1).masked_fill(logits.isnan().any(1), NO_ANSWER)
