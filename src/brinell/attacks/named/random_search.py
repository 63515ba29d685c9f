"""Square as a named attack."""

from typing import Self

from torch import Tensor

from brinell.attacks.named.method import Count, GivesUp, Share, counted, survivors
from brinell.attacks.named.patience import Patience, may_give_up
from brinell.attacks.named.queried import Queried
from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.square import FIRST_AREA, Square
from brinell.core.norms import Norm
from brinell.core.search import Search

# Until the squares are this far on, their progress says little about what smaller ones will find.
_LEAST_QUERIES = 250


class SquareAttack(GivesUp, Queried):
    family = "square"
    queries: Count = 5000
    restarts: Count = 1
    area: Share = FIRST_AREA
    """The share of the image that the first squares cover."""

    def _in_words(self, norm: Norm) -> str:
        return (
            f"Square, a random search on the margin loss: up to {self.queries:,} queries with squares from "
            f"{self.area * 100:g}% of the image down, from {counted(self.restarts, 'random start')}"
        )

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        for left in survivors(search, rows, eps, self.restarts):
            square = Square(search, *left, first_area=self.area)
            if may_give_up(search, self.patient):
                self._thin_out(search, square)
            square.run_until(self.queries)

    def limited_to(self, queries: int) -> Self:
        return self.model_copy(update={"queries": queries // self.restarts, "patient": True})

    def spend(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> None:
        """The restarts share the budget, and no run is given up."""
        for left in survivors(oracle.search, rows, eps, self.restarts):
            square = Square(oracle.search, *left, first_area=self.area, ask=oracle.ask)
            for done in range(1, -(-oracle.budget // self.restarts) + 1):
                square.keep(oracle.spent[square.rows] < oracle.budget)
                if not len(square.rows):
                    break
                square.run_until(done)

    def _thin_out(self, search: Search, square: Square) -> None:
        patience = Patience(search, square.rows, search.clean_margin[square.rows], self.queries, _LEAST_QUERIES)
        for done in patience.checks:
            square.run_until(done)
            square.keep(~patience.hopeless(done, square.rows, square.lowest))
