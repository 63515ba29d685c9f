"""How a run shares out the queries that it may make about each image."""

import random
from dataclasses import dataclass

from brinell.attacks.outsider.spending import least_queries
from brinell.attacks.vote import SCORING_DRAWS
from brinell.config.outsider import Access
from brinell.core.batch import derive_seed
from brinell.errors import InputError
from brinell.evaluation.natural_stage import natural_passes
from brinell.evaluation.setup import Setup
from brinell.evaluation.task import small_images
from brinell.models.access import narrower
from brinell.models.affordable import affordable, as_first_planned
from brinell.models.surrogates import Surrogate
from brinell.store.risk_records import SEARCHED

# Images in the sample, and queries for each: by default, and the images once --queries or --surrogate asks for more.
_SMALL, _LARGE = (32, 150, 200), (10, 100, 50)
# An averaged answer of a random model costs several queries, so it gets fewer images and more queries for each.
_IF_RANDOM = 4
_SHARE_FOR_LABELS = 1 / 5
_LABEL_CHECK, _AS_FILE, _AS_CASE = 256, 2, 3


@dataclass(frozen=True)
class QueryPlan:
    limit: int | None
    """For all attacks on one image. With white-box access, for each outsider; None without --queries."""
    search: int | None
    """For each search of a run with restricted access."""
    sampled: dict[Access, int]
    """For each outsider with less access than the run has. They attack only the sample."""
    sample: list[int]
    surrogates: list[Surrogate]


def query_plan(setup: Setup) -> QueryPlan:
    config, threat = setup.config, setup.threat
    if "adversarial" not in config.only:
        return QueryPlan(None, None, {}, [], [])
    (images, queries), limit, search = _sample_size(setup), _limit(setup), None
    for_each = min(queries, int(limit * _SHARE_FOR_LABELS)) if threat.restricted and limit else limit or queries
    enough = for_each - _checks(setup) >= least_queries(1, threat.model)
    if not (enough or threat.restricted):
        least = least_queries(1, threat.model) + _checks(setup)
        raise InputError(f"The clean image and the checks would use up --queries {limit}: give {least} or more.")
    sampled = dict.fromkeys(_sampled_access(setup) if enough else [], for_each - _checks(setup))
    if threat.restricted and limit:
        search = _each_search(setup, limit - for_each * len(sampled))
    dice = random.Random(derive_seed(config.seed, "black-box"))  # noqa: S311 - a sample, not a secret
    sample = dice.sample(range(len(setup.test)), min(images, len(setup.test))) if sampled else []
    return QueryPlan(limit, search, sampled, sorted(sample), threat.surrogates.fitted(setup.record.input))


def _limit(setup: Setup) -> int | None:
    """A served model's default is cut to fit its budget, of which a shifted set needs its share."""
    config, service, wanted = setup.config, setup.network.service, setup.threat.queries
    if service is None or config.queries or wanted is None:
        return wanted
    sets = 1 + (config.shifted is not None)
    fitting = affordable(service, wanted, sets * len(setup.test), sets * queries_without_attack(setup))
    workable = 2 * _searches(setup) * (setup.threat.least_queries + _checks(setup))
    return as_first_planned(service, setup.test.source.name, max(fitting, min(workable, wanted)))


def attack_queries(setup: Setup) -> int:
    """The most that a run's outsiders ask in all."""
    plan = query_plan(setup)
    if plan.search and plan.limit:
        return plan.limit * len(setup.test)
    return len(plan.sample) * sum(queries + _checks(setup) for queries in plan.sampled.values())


def queries_without_attack(setup: Setup) -> int:
    """The most that the check of the labels, the baseline, the bad photos and the unknown inputs ask."""
    images, unknown = len(setup.test), sum(map(len, setup.ood.values()))
    return min(images, _LABEL_CHECK) * setup.threat.model.draws + images * (1 + natural_passes(setup)) + unknown


def _sample_size(setup: Setup) -> tuple[int, int]:
    images, queries, more_images = _SMALL if small_images(setup) else _LARGE
    if setup.config.queries or setup.config.surrogate:
        images = more_images
    return (images // _IF_RANDOM, queries * _IF_RANDOM) if setup.record.random else (images, queries)


def _sampled_access(setup: Setup) -> list[Access]:
    config, threat = setup.config, setup.threat
    asked = not threat.restricted and (config.queries or config.surrogate)
    wanted = asked or (threat.auto and config.effort != "quick")
    possible = [
        access for access in narrower(threat.model.access) if (access, config.success) != ("labels", "confidence")
    ]
    return possible if wanted else []


def _searches(setup: Setup) -> int:
    """The main one, that on the other side of the threshold, and those for severe errors. They get equal shares."""
    return 1 + bool(setup.threat.confidence) + len(SEARCHED) * bool(setup.costs)


def _each_search(setup: Setup, queries: int) -> int:
    searches, checks = _searches(setup), _checks(setup)
    if (each := queries // searches - checks) < (least := setup.threat.least_queries):
        raise InputError(
            f"The clean image and the checks would use up {queries:,} queries an image: "
            f"give --queries {2 * searches * (least + checks):,} or more."
        )
    return each


def _checks(setup: Setup) -> int:
    """The most that follows a search: its failure as a file and as a case, and a random model's fresh draws."""
    draws = setup.threat.model.draws
    return (_AS_FILE + _AS_CASE * bool(setup.config.cases)) * draws + 2 * SCORING_DRAWS * (draws > 1)
