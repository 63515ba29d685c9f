"""An outsider's attacks, by name."""

from torch import Tensor

from brinell.attacks.named.method import Count, Positive
from brinell.attacks.named.queried import Queried
from brinell.attacks.outsider.labels.auto import search_with_labels
from brinell.attacks.outsider.labels.hop_skip_jump import hop_skip_jump
from brinell.attacks.outsider.labels.rays import rays
from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.auto import search_with_scores
from brinell.attacks.outsider.scores.bandits import bandits
from brinell.attacks.outsider.scores.nes import nes
from brinell.attacks.outsider.scores.transfer import STEPS, transfer
from brinell.core.model import Model
from brinell.core.norms import Norm
from brinell.errors import InputError


class Nes(Queried):
    family = "nes"
    pairs: Count | None = None
    probe: Positive = 0.1
    step: Positive = 0.2

    def describe(self, norm: Norm) -> str:
        pairs = f"{self.pairs:,} pairs" if self.pairs else "pairs"
        return (
            f"NES: steps of {self.step:g} eps along a gradient estimated from {pairs} of random probes of length "
            f"{self.probe:g}, with up to {self.queries:,} queries."
        )

    def spend(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> None:
        nes(oracle, rows, eps, pairs=self.pairs, probe=self.probe, step=self.step)


class Bandits(Queried):
    family = "bandits"
    tiles: Count = 50
    probe: Positive = 0.1
    step: Positive = 0.2

    def describe(self, norm: Norm) -> str:
        return (
            f"Bandits: steps of {self.step:g} eps along a running estimate of the gradient, on {self.tiles:,} tiles a "
            f"side and from probes of length {self.probe:g}, with up to {self.queries:,} queries."
        )

    def spend(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> None:
        bandits(oracle, rows, eps, tiles=self.tiles, probe=self.probe, step=self.step)


class Transfer(Queried):
    family, needs_scores = "transfer", False
    steps: Count = STEPS

    def describe(self, norm: Norm) -> str:
        return (
            f"Transfer from the surrogates, by {self.steps:,} steps with momentum and input diversity: "
            f"one query for each radius, of up to {self.queries:,}."
        )

    def spend(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> None:
        transfer(oracle, rows, eps, steps=self.steps)


class Rays(Queried):
    family, needs_scores, follows_levels = "rays", False, True
    queries: Count = 5000

    def describe(self, norm: Norm) -> str:
        return f"RayS, which flips ever smaller blocks of signs and sees only labels: up to {self.queries:,} queries."

    def check(self, norm: Norm, model: Model) -> None:
        if norm.name != "linf":
            raise InputError(f"rays searches only in linf: use hopskipjump or auto for {norm.name}.")

    def spend(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> None:
        rays(oracle, rows, eps)


class HopSkipJump(Queried):
    family, needs_scores, follows_levels = "hopskipjump", False, True
    queries: Count = 5000

    def describe(self, norm: Norm) -> str:
        return f"HopSkipJump, which walks along the boundary and sees only labels: up to {self.queries:,} queries."

    def check(self, norm: Norm, model: Model) -> None:
        if norm.name == "l1":
            raise InputError("hopskipjump searches only in l2 and linf: use auto for l1.")

    def spend(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> None:
        hop_skip_jump(oracle, rows, eps)


class AutoWithScores(Queried):
    family = "auto"

    def describe(self, norm: Norm) -> str:
        return (
            "Brinell's search with scores, which starts from any surrogates and may learn from other images: "
            f"up to {self.queries:,} queries, from the largest radius down."
        )

    def spend(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> bool:
        return search_with_scores(oracle, rows, eps)


class AutoWithLabels(Queried):
    family, needs_scores, follows_levels = "auto", False, True

    def describe(self, norm: Norm) -> str:
        return (
            "Brinell's search with labels only, which starts from any surrogates and may learn from other images: "
            f"up to {self.queries:,} queries, from the largest radius down."
        )

    def spend(self, oracle: Oracle, rows: Tensor, eps: Tensor) -> bool:
        return search_with_labels(oracle, rows, eps)


OUTSIDERS: dict[str, Queried] = {"scores": AutoWithScores(), "labels": AutoWithLabels()}
"""What auto means, by access."""
