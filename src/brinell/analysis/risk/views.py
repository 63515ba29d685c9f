"""The four results that the verdict weighs, image by image."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from brinell.analysis.basics import attack_eps
from brinell.analysis.layout import Share
from brinell.analysis.outsider.tried import white_box_sample
from brinell.analysis.risk.errors import Grader
from brinell.analysis.risk.layout import ViewName
from brinell.analysis.risk.limits import WORST_FIRST, Limits
from brinell.analysis.statistics import share_of
from brinell.eps import within
from brinell.store.records import ALONE
from brinell.store.run import Array, Run

USUAL_QUERIES = {"square": 5000, "nes": 1000, "bandits": 1000, "transfer": 2, "rays": 5000, "hopskipjump": 5000}
"""The named black-box attacks, whose own settings cannot be read without torch."""


@dataclass(frozen=True)
class Outcome:
    right: Array
    severe: Array | None
    where: dict[str, Any] = field(default_factory=dict)
    """The fields of a View that say at which strength this was measured."""

    def shares(self) -> tuple[Share, Share | None]:
        return share_of(self.right), None if self.severe is None else share_of(self.severe)


def is_black_box(attack: str) -> bool:
    return attack.partition(":")[0] in USUAL_QUERIES


def _queries_of(attack: str, limit: int | None) -> int:
    family, typed = attack.partition(":")[0], re.search(r":queries=(\d+)", attack)
    return int(typed[1]) if typed else limit if limit and family != "transfer" else USUAL_QUERIES[family]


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
    if run.header.access != "white-box":
        return {"black-box": white}
    black = _black_box(run, clean, white, eps)
    return {"black-box": black, "white-box": white} if black else {"white-box": white}


def _black_box(run: Run, clean: Outcome, white: Outcome, eps: float) -> Outcome | None:
    """On every image where black-box attacks were named, and else on the run's sample."""
    names = [*filter(is_black_box, run.header.attack.names if run.header.attack else [])]
    queried = [run.measures[ALONE + name] for name in names]
    broken = within(np.min(queried, 0), eps) if queried else ~clean.right
    if sample := white_box_sample(run):
        broken[sample.positions] |= np.isfinite(sample.needed)
    elif not queried:
        return None
    # No outsider aims at the severe errors here, so an image that one breaks counts with the gravest error in reach.
    severe = None if white.severe is None else white.severe & broken
    if queried or sample is None:
        queries = max(_queries_of(name, run.header.queries) for name in names)
        return Outcome(clean.right & ~broken, severe, {"eps": eps, "queries": queries, "sample": False})
    queries, part = run.header.queries or max(run.header.outsiders.values()), sample.positions
    where = {"eps": eps, "queries": queries, "sample": len(part) < len(broken)}
    return Outcome(~broken[part], None if severe is None else severe[part], where)
