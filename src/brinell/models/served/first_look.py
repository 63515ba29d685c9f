"""A service's answers to a few images, which identify its model from one start of a run to the next."""

import torch
from pydantic import BaseModel
from torch import Tensor

from brinell.models.served.ledger import Ledger

# Both are shares of a typical logit. A server's own batching and half precision move scores by less than the second.
_SAME, _RANDOM = 1e-3, 0.05
_CLOSE_RIVAL = 10.0


class FirstLook(BaseModel):
    logits: list[list[float]]
    spread: float
    """How far a second call's logits lay from these."""

    @classmethod
    def of(cls, first: Tensor, again: Tensor) -> "FirstLook":
        look = cls(logits=first.tolist(), spread=0)
        return cls(logits=look.logits, spread=look._gap(again))

    @property
    def tensor(self) -> Tensor:
        return torch.tensor(self.logits)

    @property
    def scale(self) -> float:
        return float(self.tensor.topk(2).values.abs().amax(1).median())

    @property
    def random(self) -> bool:
        return self.spread > _RANDOM * self.scale

    def _gap(self, logits: Tensor) -> float:
        """Over the best two classes. Far below the best, rounding alone moves a logarithm a long way."""
        best, classes = self.tensor[: len(logits)].topk(2)
        least = best[:, :1] - _CLOSE_RIVAL
        return float((logits.gather(1, classes).maximum(least) - best.maximum(least)).abs().max())

    def remembered(self, ledger: Ledger) -> "FirstLook":
        """An earlier start's look, if it shows the same model: then the model's hash and noise stay as they were."""
        for earlier in map(FirstLook.model_validate_json, ledger.first_looks()):
            tolerance = max(4 * self.spread, 4 * earlier.spread, _SAME * earlier.scale)
            if earlier.tensor.shape == self.tensor.shape and earlier._gap(self.tensor) <= tolerance:
                return earlier
        ledger.add_first_look(self.model_dump_json())
        return self
