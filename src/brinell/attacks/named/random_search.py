"""Square as a named attack."""

from torch import Tensor

from brinell.attacks.named.method import Count, Method, Share, counted, survivors
from brinell.attacks.square import FIRST_AREA, Square
from brinell.core.norms import Norm
from brinell.core.search import Search


class SquareAttack(Method):
    family = "square"
    queries: Count = 5000
    restarts: Count = 1
    area: Share = FIRST_AREA
    """The share of the image that the first squares cover."""

    @property
    def needs_gradients(self) -> bool:
        return False

    def describe(self, norm: Norm | str) -> str:
        return (
            f"Square, a random search on the margin loss: up to {self.queries:,} queries with squares from "
            f"{self.area * 100:g}% of the image down, from {counted(self.restarts, 'random start')}."
        )

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        for left in survivors(search, rows, eps, self.restarts):
            Square(search, *left, first_area=self.area).run_until(self.queries)
