"""A second opinion on survivors, from attacks that share neither steps nor windows with the engine."""

from brinell.attacks.named.catalogue import Method, resolve
from brinell.attacks.vote import settle
from brinell.core.model import Model
from brinell.core.search import Search
from brinell.progress import OnShare

SAMPLE = 30
_BY_GRADIENT = ("pgd:steps=20:restarts=5:patient=true", "apgd-t:steps=30:targets=3")
# Square matters where gradients are masked, and seldom elsewhere.
_QUERIES, _QUERIES_IF_MASKED = 200, 2000
# On a random model, a point that fails about half of the time passes one vote and not the next.
_CLEAR_FAILURE = 2 / 3


def sample_size(model: Model) -> int:
    """A random model may get a few of them wrong this time."""
    return SAMPLE if model.draws == 1 else SAMPLE + 6


def auditors(model: Model, masked: bool) -> list[Method]:
    square = resolve("square", patient=True, queries=_QUERIES_IF_MASKED if masked and model.draws == 1 else _QUERIES)
    return [square] if model.stand_in is None else [*map(resolve, _BY_GRADIENT), square]


def audit(search: Search, methods: list[Method], on_progress: OnShare) -> dict[str, int]:
    """Attack each image at the largest radius that it survives. Returns how many each attack was first to break."""
    rows = search.standing()
    eps, found = search.radii[search.level[rows]], {}
    for done, method in enumerate(methods, 1):
        method.attack(alone := search.alone(), rows, eps)
        settle(alone, _CLEAR_FAILURE)
        search.take_over(alone)
        standing = search.survives(rows, eps)
        found[method.family] = int((~standing).sum())
        rows, eps = rows[standing], eps[standing]
        on_progress(done / len(methods))
    return found
