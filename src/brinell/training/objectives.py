"""Each method's loss, and the test by which its checkpoints are chosen."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional

from brinell.certification.graph import Graph, NoBoundsError, capture
from brinell.certification.interval import margin_bounds
from brinell.certification.smoothing import Noise, needs_clipping
from brinell.core.margins import predictions
from brinell.core.norms import NORMS
from brinell.errors import InputError
from brinell.models.network import Network
from brinell.training.adversary import divergence, farthest, hardest, withstands_pgd
from brinell.training.learner import Learner
from brinell.training.records import Recipe

_NOISE_DRAWS = 8
_BOUNDS_SHARE = 0.5


class Lesson(NamedTuple):
    """One update's work."""

    images: Tensor
    labels: Tensor
    photos: Tensor
    """Bad photos of the first few images; none where the recipe has no kinds."""
    strength: float
    """Rises to 1 during the warm-up."""
    steps: int
    """Of the attack, at full strength."""
    dice: Generator


@dataclass
class Objective(ABC):
    learner: Learner
    recipe: Recipe

    @abstractmethod
    def loss(self, lesson: Lesson) -> Tensor: ...

    @abstractmethod
    def withstands(self, images: Tensor, labels: Tensor, dice: Generator) -> Tensor:
        """For each image, whether it passes the test, or in what share of the draws."""

    def right(self, images: Tensor, labels: Tensor) -> Tensor:
        return predictions(self.learner.model.logits(images)) == labels

    def _logits(self, *parts: Tensor) -> tuple[Tensor, ...]:
        """All in one batch: BatchNorm has one set of statistics when deployed, so it learns with one."""
        batch = torch.cat(parts)
        with self.learner.learning(len(batch)):
            return torch.split(self.learner.forward(batch), [*map(len, parts)])

    def _plain_loss(self, points: Tensor, lesson: Lesson) -> Tensor:
        logits, of_photos = self._logits(points, lesson.photos)
        return _cross_entropy(logits, of_photos, lesson.labels)


def _cross_entropy(logits: Tensor, of_photos: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(torch.cat([logits, of_photos]), torch.cat([labels, labels[: len(of_photos)]]))


class Standard(Objective):
    def loss(self, lesson: Lesson) -> Tensor:
        return self._plain_loss(lesson.images, lesson)

    def withstands(self, images: Tensor, labels: Tensor, dice: Generator) -> Tensor:
        return self.right(images, labels)


@dataclass
class Noisy(Objective):
    """Fresh noise, as the smoothed classifier adds it (Cohen et al. 2019)."""

    clipped: bool

    def loss(self, lesson: Lesson) -> Tensor:
        return self._plain_loss(self._noisy(lesson.images, lesson.dice, lesson.strength), lesson)

    def withstands(self, images: Tensor, labels: Tensor, dice: Generator) -> Tensor:
        return torch.stack([self.right(self._noisy(images, dice), labels) for _ in range(_NOISE_DRAWS)]).float().mean(0)

    def _noisy(self, images: Tensor, dice: Generator, strength: float = 1) -> Tensor:
        assert self.recipe.sigma
        return Noise(strength * self.recipe.sigma, self.clipped).add(images, dice)


class Adversarial(Objective):
    """The loss at the hardest point that the attack finds (Madry et al. 2018)."""

    def loss(self, lesson: Lesson) -> Tensor:
        return self._plain_loss(self.attack(lesson), lesson)

    def attack(self, lesson: Lesson) -> Tensor:
        eps, steps = self._warmed(lesson)
        return hardest(
            self.learner.model, lesson.images, lesson.labels, NORMS[self.recipe.norm], eps, steps, lesson.dice
        )

    def withstands(self, images: Tensor, labels: Tensor, dice: Generator, strength: float = 1) -> Tensor:
        return withstands_pgd(
            self.learner.model, images, labels, NORMS[self.recipe.norm], strength * self.recipe.eps, dice
        )

    def _warmed(self, lesson: Lesson) -> tuple[float, int]:
        return lesson.strength * self.recipe.eps, math.ceil(lesson.strength * lesson.steps)


class Trades(Adversarial):
    """The clean loss, plus beta times how far an attack can move the answer (Zhang et al. 2019)."""

    def loss(self, lesson: Lesson) -> Tensor:
        assert self.recipe.beta
        (eps, steps), norm = self._warmed(lesson), NORMS[self.recipe.norm]
        points = farthest(self.learner.model, lesson.images, lesson.labels, norm, eps, steps, lesson.dice)
        clean, attacked, of_photos = self._logits(lesson.images, points, lesson.photos)
        return _cross_entropy(clean, of_photos, lesson.labels) + self.recipe.beta * divergence(clean, attacked).mean()


@dataclass
class Bounds(Objective):
    """The clean loss, and that of the worst logits which intervals allow (Gowal et al. 2018)."""

    graph: Graph

    def loss(self, lesson: Lesson) -> Tensor:
        # In eval mode throughout: the bounds must be those of the network as it is deployed.
        both = self.learner.forward(torch.cat([lesson.images, lesson.photos]))
        clean, of_photos = both.split([len(lesson.images), len(lesson.photos)])
        worst = -self._margins(lesson.images, lesson.labels, lesson.strength)
        losses = _cross_entropy(clean, of_photos, lesson.labels), functional.cross_entropy(worst, lesson.labels)
        return torch.lerp(*losses, _BOUNDS_SHARE * lesson.strength)

    @torch.no_grad()
    def withstands(self, images: Tensor, labels: Tensor, dice: Generator) -> Tensor:
        return (self._margins(images, labels, 1).scatter(1, labels[:, None], 1) > 0).all(1)

    def _margins(self, images: Tensor, labels: Tensor, strength: float) -> Tensor:
        return margin_bounds(self.graph, images, labels, strength * self.recipe.eps, self.recipe.norm)


def make_objective(learner: Learner, recipe: Recipe, network: Network, probe: Tensor) -> Objective:
    if recipe.method == "noise":
        return Noisy(learner, recipe, needs_clipping(network, learner.forward, probe))
    if recipe.method != "ibp":
        kinds: dict[str, type[Objective]] = {"standard": Standard, "trades": Trades}
        return kinds.get(recipe.method, Adversarial)(learner, recipe)
    try:
        return Bounds(learner, recipe, capture(learner.forward, probe, [learner.module]))
    except NoBoundsError as error:
        raise InputError(f"This model cannot be trained for bounds, as {error.reason}: use --method noise.") from None
