"""Reading logits."""

from torch import Tensor

NO_ANSWER = -1


def predictions(logits: Tensor) -> Tensor:
    """The chosen class, or NO_ANSWER where the model returned NaN."""
    return logits.argmax(1).masked_fill(logits.isnan().any(1), NO_ANSWER)
