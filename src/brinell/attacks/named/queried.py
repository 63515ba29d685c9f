"""What every attack is that only queries the model."""

from abc import abstractmethod
from typing import ClassVar, Self

from torch import Tensor

from brinell.attacks.named.method import Count, Method
from brinell.attacks.outsider.oracle import Oracle
from brinell.core.model import Model
from brinell.core.norms import Norm
from brinell.core.search import Search
from brinell.errors import InputError


class Queried(Method):
    needs_scores: ClassVar[bool] = True
    follows_levels: ClassVar[bool] = False
    """Whether one run works its way down through the radii of the grid."""
    queries: Count = 1000

    @property
    def needs_gradients(self) -> bool:
        return False

    def check(self, norm: Norm, model: Model) -> None:
        if self.needs_scores and model.access == "labels":
            raise InputError(f"{self.name} needs scores, and only labels are seen: use rays, hopskipjump or auto.")

    def limited_to(self, queries: int) -> Self:
        """As it is to be described under a limit."""
        return self.model_copy(update={"queries": queries})

    @abstractmethod
    def spend(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> bool | None:
        """Attack until each row is broken or has no queries left. True if it learned from other images."""

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        self.spend(Oracle(search, self.queries), rows, eps)
