"""The four results that the verdict weighs, image by image."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from brinell.analysis.layout import Share
from brinell.analysis.risk.errors import Grader
from brinell.analysis.risk.layout import ViewName
from brinell.analysis.risk.limits import WORST_FIRST, Limits
from brinell.analysis.statistics import share_of
from brinell.eps import headline_eps, within
from brinell.store.records import ALONE
from brinell.store.run import Array, Run


@dataclass(frozen=True)
class Outcome:
    right: Array
    severe: Array | None
    where: dict[str, Any] = field(default_factory=dict)
    """The fields of a View that say at which strength this was measured."""

    def shares(self) -> tuple[Share, Share | None]:
        return share_of(self.right), None if self.severe is None else share_of(self.severe)


def is_black_box(attack: str) -> bool:
    return attack.partition(":")[0] == "square"


def attack_eps(run: Run) -> float | None:
    attack = run.header.attack
    return headline_eps(attack.eps, attack.norm, min(run.header.model.input[1:])) if attack else None


def outcomes(grader: Grader, limits: Limits) -> dict[ViewName, Outcome]:
    """Only what was measured."""
    run = grader.run
    found: dict[ViewName, Outcome] = {"clean": _outcome(grader, run.clean.predictions)}

    def worst_first(outcome: Outcome) -> tuple[int, int, int]:
        right, severe = outcome.shares()
        return WORST_FIRST.index(limits.standing(right, severe)), right.count, -severe.count if severe else 0

    mild = (
        _outcome(grader, sweep[strength], kind=kind, strength=strength)
        for kind in run.header.natural
        for sweep in [grader.sweep(kind)]
        for strength in _milder_half([*sweep])
    )
    if worst := min(mild, key=worst_first, default=None):
        found["natural"] = worst
    return found | _attacked(grader, found["clean"])


def _outcome(grader: Grader, answers: Array, **where: Any) -> Outcome:
    return Outcome(answers == grader.labels, grader.severe(answers), where)


def _milder_half(strengths: list[float]) -> list[float]:
    """A sweep ends where any model fails, so its far end says little about this one."""
    directions = [sorted((at for at in strengths if at * sign > 0), key=abs) for sign in (-1, 1)]
    return [at for steps in directions for at in steps[: max(len(steps) // 2, 1)]]


def _attacked(grader: Grader, clean: Outcome) -> dict[ViewName, Outcome]:
    run, eps = grader.run, attack_eps(grader.run)
    if eps is None or run.attacks is None or run.header.attack is None:
        return {}
    answers = grader.gravest(eps)
    # Under the confidence criterion an image is broken although its answer is right.
    right = clean.right & (answers == grader.labels) & ~within(run.attacks.distances, eps)
    white = Outcome(right, grader.severe(answers), {"eps": eps})
    queried = [run.measures[ALONE + name] for name in run.header.attack.names if is_black_box(name)]
    if not queried:
        return {"white-box": white}
    broken = within(np.min(queried, 0), eps)
    # Square's answers are not stored, so an image that it breaks counts with the gravest error in reach.
    severe = None if white.severe is None else white.severe & broken
    return {"black-box": Outcome(clean.right & ~broken, severe, {"eps": eps}), "white-box": white}
