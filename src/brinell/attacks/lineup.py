"""Run a threat's attacks on a search: each one alone, keeping the worst case per image."""

from dataclasses import dataclass, field
from functools import partial

from torch import Tensor

from brinell.attacks.engine import Engine
from brinell.attacks.named.autoattack import AutoAttack
from brinell.attacks.named.method import Method
from brinell.attacks.named.queried import Queried
from brinell.attacks.named.random_search import SquareAttack
from brinell.attacks.outsider.spending import Spending, spend
from brinell.attacks.symptoms import Symptoms
from brinell.attacks.threat import AUTO, Threat
from brinell.attacks.vote import settle
from brinell.core.search import Search
from brinell.findings import Finding, merged
from brinell.progress import OnShare


@dataclass
class Outcome:
    distances: dict[str, Tensor] = field(default_factory=dict)
    """What each attack found alone."""
    findings: list[Finding] = field(default_factory=list)
    rejected: dict[str, int] = field(default_factory=dict)
    """By attack, the points that were not counted because they lay outside the ball or [0, 1]."""
    random_searched: int = 0
    spending: Spending | None = None
    """What the attacks under a query limit spent, where there were any."""


def run_attacks(
    threat: Threat,
    search: Search,
    on_progress: OnShare = lambda _: None,
    *,
    distances: bool = False,
    wider: bool = False,
) -> Outcome:
    """`distances` and `wider` are those of the Engine; a wider search leaves the named attacks out."""
    outcome, effort, symptoms = Outcome(), threat.config.effort, Symptoms(threat, search)
    turns = {name: method for name, method in threat.turns().items() if name == AUTO or not wider}
    for done, (name, method) in enumerate(turns.items()):
        alone, report = search.alone(), partial(_share_of_turn, on_progress, done, len(turns))
        if method is None:
            engine = Engine(alone, report, quick=effort == "quick", wider=wider, distances=distances).run()
            outcome.findings, outcome.random_searched = engine.findings, engine.random_searched
            settle(alone)
        elif isinstance(method, Queried) and (queries := threat.allowance(method)):
            spent = spend(method, alone, queries, threat.surrogates_for(search), report)
            outcome.spending = outcome.spending.then(spent) if outcome.spending else spent
        else:
            method.run(alone, report)
            settle(alone)
        search.take_over(alone)
        outcome.distances[name] = alone.distance
        outcome.rejected |= {name: alone.rejected} if alone.rejected else {}
    if effort == "thorough" and not wider and not threat.restricted:
        _ensemble_on_survivors(search)
    queries_so_far = outcome.spending.queries if outcome.spending else None
    outcome.findings = merged([*symptoms.findings(queries_so_far), *outcome.findings])
    return outcome


def _share_of_turn(on_progress: OnShare, done: int, turns: int, share: float) -> None:
    on_progress((done + share) / turns)


def _ensemble_on_survivors(search: Search) -> None:
    """Each at the largest radius that it survives, and again wherever it then drops."""
    ensemble = (SquareAttack if search.model.stand_in is None else AutoAttack)(patient=True)
    rows = search.standing()
    while len(rows):
        before = search.level
        attack_apart(ensemble, search, rows, search.radii[before[rows]])
        rows = ((search.level < before) & (search.level > 0)).nonzero()[:, 0]


def attack_apart(method: Method, search: Search, rows: Tensor, eps: Tensor, share: float = 0.5) -> None:
    """Add a method's failures to a search, so that on a random model only the new ones go to a vote."""
    method.attack(alone := search.alone(), rows, eps)
    settle(alone, share)
    search.take_over(alone)
