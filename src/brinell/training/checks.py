"""Tests on held-out training images: how good the weights are, and whether they have learned to dodge the attack."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from brinell.core.batch import derive_seed
from brinell.core.margins import predictions
from brinell.training.adversary import CHECK_STEPS
from brinell.training.augment import BadPhotos
from brinell.training.images import TrainingImages
from brinell.training.objectives import Adversarial, Lesson, Objective
from brinell.training.records import Scores

_WATCHED = 256
_COLLAPSE = 0.2


@dataclass(frozen=True)
class Checks:
    """Every check makes the same random draws, so that only the weights differ between two."""

    objective: Objective
    images: TrainingImages
    photos: BadPhotos

    def scores(self) -> Scores:
        objective, dice = self.objective, self._dice()
        answers, truths, robust, spoiled = [], [], [], []
        for images, labels in self._batches():
            answers.append(predictions(objective.learner.model.logits(images)))
            truths.append(labels)
            robust.append(objective.withstands(images, labels, dice))
            if self.photos.kinds:
                spoiled.append(objective.right(self.photos.spoil(images, dice), labels))
        answer, truth = torch.cat(answers), torch.cat(truths)
        return Scores(
            clean=_mean([answer == truth]),
            robust=_mean(robust),
            bad_photos=_mean(spoiled) if spoiled else None,
            one_answer=len(answer.unique()) == 1 < len(truth.unique()),
        )

    def watch(self, strength: float, steps: int, best: float) -> tuple[float, str | None]:
        """Accuracy under PGD and, in words, any sign of catastrophic overfitting. `best` is the highest so far."""
        objective, dice = self.objective, self._dice()
        if not isinstance(objective, Adversarial) or steps >= CHECK_STEPS:
            return 0, None
        under_pgd, under_own = [], []
        for images, labels in self._batches(_WATCHED):
            under_pgd.append(objective.withstands(images, labels, dice, strength))
            own = objective.attack(Lesson(images, labels, images[:0], strength, steps, dice))
            under_own.append(objective.right(own, labels) & objective.right(images, labels))
        robust, claimed = _mean(under_pgd), _mean(under_own)
        # A handful of images can swing by 20 points through chance.
        alarm = max(_COLLAPSE, 1.5 / math.sqrt(sum(map(len, under_pgd))))
        if claimed - robust > alarm:
            return robust, f"{claimed:.0%} withstood the training attack, and only {robust:.0%} PGD-{CHECK_STEPS}"
        if best - robust > alarm:
            return robust, f"accuracy under PGD-{CHECK_STEPS} fell from {best:.0%} to {robust:.0%}"
        return robust, None

    def _batches(self, most: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        return self.images.held_out_batches(self.objective.recipe.batch_size, self.objective.learner.model.device, most)

    def _dice(self) -> Generator:
        return Generator().manual_seed(derive_seed(self.objective.recipe.seed, "check"))


def _mean(parts: list[Tensor]) -> float:
    return float(torch.cat(parts).double().mean())
