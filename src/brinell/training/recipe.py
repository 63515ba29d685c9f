"""Settle the defaults of a training, and say how hard it is at each update."""

import math
from dataclasses import dataclass

from brinell.config.harden import HardenOptions
from brinell.eps import NormName, headline_eps, parse_eps, usual_eps
from brinell.errors import InputError
from brinell.store.natural_records import is_small
from brinell.store.records import AttackRecord
from brinell.training.records import PhotoRecord, Recipe

SIGMAS_IN_REACH = 3

_STEPS = {"pgd": 3, "trades": 3, "fgsm": 1}
_BETA, _SIGMA = 6.0, 0.25
_LEAST_EPOCHS, _MOST_EPOCHS, _WANTED_UPDATES = 6, 30, 2500
_LEAST_BATCH, _WANTED_BATCHES = 16, 100
_WANTED_CHECKS, _MOST_CHECKS = 8, 20
# A check can cost as much as training on a third as many images.
_IMAGES_BETWEEN_CHECKS = 10_000
# Shares of the training. Interval bounds are so loose at first that they need the longer ramp.
_WARM_UP, _IBP_WARM_UP, _RATE_WARM_UP = 0.15, 0.5, 0.1


def choose_threat(options: HardenOptions, earlier: AttackRecord | None, side: int) -> tuple[NormName, float]:
    """`earlier` is the attack of the run to learn from."""
    norm: NormName = options.norm or ("l2" if options.method == "noise" else earlier.norm if earlier else "linf")  # type: ignore[assignment]
    if options.method == "ibp" and norm == "l1":
        raise InputError("There are no bounds in L1: use --norm linf or --norm l2.")
    if options.eps is not None:
        eps = parse_eps(options.eps, norm)
    elif options.method == "noise":
        eps = 2 * (options.sigma or _SIGMA)
    else:
        eps = headline_eps(earlier.eps, norm, side) if earlier and earlier.norm == norm else usual_eps(norm, side)
    if options.method == "noise" and eps > SIGMAS_IN_REACH * (options.sigma or _SIGMA):
        raise InputError(f"Smoothing hardly reaches beyond {SIGMAS_IN_REACH} sigma: raise --sigma, or lower --eps.")
    if not eps:
        raise InputError(
            "The radius cannot be 0: give --eps a larger one, or train without attacks by --method standard."
        )
    return norm, eps


def make_recipe(
    options: HardenOptions, threat: tuple[NormName, float], photos: dict[str, PhotoRecord], images: int, side: int
) -> Recipe:
    largest = 128 if is_small(side) else 32
    batch_size = options.batch_size or min(max(images // _WANTED_BATCHES, _LEAST_BATCH), largest)
    epochs = min(max(math.ceil(_WANTED_UPDATES * batch_size / images), _LEAST_EPOCHS), _MOST_EPOCHS)
    return Recipe(
        method=options.method,
        norm=threat[0],
        eps=threat[1],
        steps=options.steps or _STEPS.get(options.method, 0),
        beta=(options.beta or _BETA) if options.method == "trades" else None,
        sigma=(options.sigma or _SIGMA) if options.method == "noise" else None,
        corruptions=photos,
        augment=tuple(sorted(set(options.augment))),
        epochs=options.epochs or epochs,
        batch_size=batch_size,
        learning_rate=options.learning_rate,
        group_norm=options.group_norm,
        seed=options.seed,
    )


@dataclass(frozen=True)
class Schedule:
    """Everything here follows from the number of updates done, which is what makes a resumed training exact."""

    recipe: Recipe
    images: int

    @property
    def batches(self) -> int:
        """In an epoch. They are of even size, as BatchNorm would learn nonsense from a short last one."""
        return max(round(self.images / self.recipe.batch_size), 1)

    @property
    def updates(self) -> int:
        return self.batches * self.recipe.epochs

    def epoch(self, done: int) -> float:
        return round(done / self.batches, 2)

    def strength(self, done: int) -> float:
        """The share of the full radius, and of the attack's steps, in the next update."""
        warm_up = _IBP_WARM_UP if self.recipe.method == "ibp" else _WARM_UP
        return min((done + 1) / (warm_up * self.updates), 1)

    def rate(self, done: int) -> float:
        """The share of the peak learning rate in the next update: a short rise, and a long fall to 0."""
        rise = _RATE_WARM_UP * self.updates
        return min((done + 1) / rise, (self.updates - done) / (self.updates - rise), 1)

    def is_check(self, done: int) -> bool:
        """About once an epoch, or more often where epochs are few and long; and at the end."""
        affordable = self.recipe.epochs * self.images // _IMAGES_BETWEEN_CHECKS
        checks = min(max(self.recipe.epochs, min(affordable, _WANTED_CHECKS)), _MOST_CHECKS)
        return done * checks // self.updates > (done - 1) * checks // self.updates
