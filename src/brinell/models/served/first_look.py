"""A service's answers to a few images, which identify its model from one start of a run to the next."""

import torch
from pydantic import BaseModel
from torch import Tensor

from brinell.models.served.service import Service

# Both are shares of a typical logit. A server's own batching and half precision move scores by less than the second.
_SAME, _RANDOM = 1e-3, 0.05
_CLOSE_RIVAL = 10.0


class FirstLook(BaseModel):
    url: str
    shape: str
    """What a reply held, in words."""
    logits: list[list[float]]
    spread: float
    """How far a second call's logits lay from these."""

    @classmethod
    def take(cls, service: Service, probe: Tensor) -> "FirstLook":
        """Returns an earlier start's look if it shows the same model, so that its hash and noise stay as they were."""
        url, looks = service.address.shown, map(cls.model_validate_json, service.ledger.first_looks())
        earlier = [look for look in looks if look.url == url]
        usual = {look.shape for look in earlier if service.resumes}
        # The second call has another batch size, so it shows rounding as well as randomness.
        first, again = service.meet([probe, probe[:-1]], usual)
        look = cls(url=url, shape=service.reading.shape, logits=first.tolist(), spread=0)
        look.spread = look._gap(again)
        if same := next(filter(look._agrees_with, earlier), None):
            return same
        service.ledger.add_first_look(look.model_dump_json())
        return look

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

    def _agrees_with(self, earlier: "FirstLook") -> bool:
        tolerance = max(4 * self.spread, 4 * earlier.spread, _SAME * earlier.scale)
        return earlier.tensor.shape == self.tensor.shape and earlier._gap(self.tensor) <= tolerance
