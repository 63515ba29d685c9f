"""A second opinion on survivors, from attacks that share neither steps nor windows with the engine."""

from brinell.attacks.lineup import attack_apart
from brinell.attacks.named.catalogue import Method, resolve
from brinell.core.model import Model
from brinell.core.search import Search
from brinell.progress import OnShare

SAMPLE = 30
_BY_GRADIENT = ("pgd:steps=20:restarts=5:patient=true", "apgd-t:steps=30:targets=3")
# Square matters where gradients are masked, and seldom elsewhere; least of all among a large image's many pixels.
_QUERIES, _QUERIES_IF_LARGE, _QUERIES_IF_MASKED = 200, 50, 2000
# On a random model, a point that fails about half of the time passes one vote and not the next.
_CLEAR_FAILURE = 2 / 3


def sample_size(model: Model) -> int:
    """A random model may get a few of them wrong this time."""
    return SAMPLE if model.draws == 1 else SAMPLE + 6


def square_queries(model: Model, *, masked: bool, small_images: bool) -> int:
    if masked:
        return _QUERIES_IF_MASKED if model.draws == 1 else _QUERIES
    return _QUERIES if small_images else _QUERIES_IF_LARGE


def auditors(model: Model, queries: int) -> list[Method]:
    square = resolve("square", patient=True, queries=queries)
    return [square] if model.stand_in is None else [*map(resolve, _BY_GRADIENT), square]


def audit(search: Search, methods: list[Method], on_progress: OnShare) -> dict[str, int]:
    """Attack each image at the largest radius that it survives. Returns how many each attack was first to break."""
    rows = search.standing()
    eps, found = search.radii[search.level[rows]], {}
    for done, method in enumerate(methods, 1):
        attack_apart(method, search, rows, eps, _CLEAR_FAILURE)
        standing = search.survives(rows, eps)
        found[method.family] = int((~standing).sum())
        rows, eps = rows[standing], eps[standing]
        on_progress(done / len(methods))
    return found
