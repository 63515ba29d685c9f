"""AutoAttack (Croce and Hein 2020): four attacks in a row, each on the survivors of those before."""

from functools import partial

from torch import Tensor

from brinell.attacks.named.apgd import ApgdCe, ApgdDlr, ApgdTargeted
from brinell.attacks.named.fab import Fab
from brinell.attacks.named.method import Count, GivesUp, Method, counted
from brinell.attacks.named.random_search import SquareAttack
from brinell.core.norms import L1, Norm
from brinell.core.search import Search
from brinell.progress import OnShare

_L1_RESTARTS = _L1_TARGETS = 5


class AutoAttack(GivesUp):
    family = "autoattack"
    steps: Count = 100
    targets: Count | None = None
    queries: Count = 5000

    def _in_words(self, norm: Norm) -> str:
        restarts, targets = self._restarts_and_targets(norm)
        return (
            f"AutoAttack: APGD on cross-entropy from {counted(restarts, 'random start')}, then targeted APGD and "
            f"targeted FAB for up to {counted(targets, 'target')}, all of {counted(self.steps, 'step')} that set "
            f"their own size, then Square with up to {self.queries:,} queries (on a random model: APGD on "
            "cross-entropy and on DLR, with gradients averaged over draws)"
        )

    def run(self, search: Search, on_progress: OnShare = lambda _: None) -> None:
        """Member by member, so that FAB runs once for the whole grid."""
        self.check(search.norm, search.model)
        members = self._members(search)

        def report(done: int, share: float) -> None:
            on_progress((done + share) / len(members))

        for done, member in enumerate(members):
            member.run(search, partial(report, done))

    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        for member in self._members(search):
            member.attack(search, rows, eps)

    def _members(self, search: Search) -> list[Method]:
        steps, patient = self.steps, self.patient
        if search.model.draws > 1:
            return [ApgdCe(steps=steps), ApgdDlr(steps=steps)]
        restarts, targets = self._restarts_and_targets(search.norm)
        return [
            ApgdCe(steps=steps, restarts=restarts, patient=patient),
            ApgdTargeted(steps=steps, targets=targets, patient=patient),
            Fab(steps=steps, targets=targets, patient=patient),
            SquareAttack(queries=self.queries, patient=patient),
        ]

    def _restarts_and_targets(self, norm: Norm) -> tuple[int, int]:
        if isinstance(norm, L1):
            return _L1_RESTARTS, self.targets or _L1_TARGETS
        return ApgdCe().restarts, self.targets or ApgdTargeted().targets
