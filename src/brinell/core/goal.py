"""What counts as a successful attack, as margins: one below 0 is a failure of the model."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from brinell.core.margins import predictions
from brinell.errors import InputError


def check_classes(classes: Tensor, count: int, what: str = "labels") -> None:
    if classes.min() < 0 or classes.max() >= count:
        raise InputError(f"The model has {count} classes: number the {what} from 0 to match.")


@dataclass(frozen=True)
class Goal:
    """One success criterion, for some images."""

    labels: Tensor
    wanted: Tensor
    """By image and class, the answers that the attacker is after. An image with none is not attacked."""
    aimed: bool = False
    """Whether some wrong answers are of no use to the attacker."""
    confidence: float | None = None
    """A right answer with a lower probability is a failure too."""
    sigmoid_per_class: bool = False

    @classmethod
    def untargeted(cls, labels: Tensor, class_count: int) -> Self:
        return cls(labels, functional.one_hot(labels, class_count) == 0)

    @classmethod
    def towards(cls, labels: Tensor, wanted: Tensor) -> Self:
        """An image whose own class is among the wanted ones has nothing to prove."""
        return cls(labels, wanted & ~wanted.gather(1, labels[:, None]), aimed=True)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return dataclasses.replace(self, labels=self.labels[rows], wanted=self.wanted[rows])

    def lead(self, logits: Tensor, blur: Tensor | None = None) -> Tensor:
        """The logit that a wanted class must pass. With `blur`, all classes about that near the top have a share."""
        if self.aimed:
            others = logits.masked_fill(self.wanted, -torch.inf)
            return others.amax(1) if blur is None else (others / blur[:, None]).logsumexp(1) * blur
        own = logits.gather(1, self.labels[:, None])[:, 0]
        if self.confidence is None:
            return own
        rivals, needed = logits.masked_fill(~self.wanted, -torch.inf), math.log(self.confidence / (1 - self.confidence))
        against = 0 if self.sigmoid_per_class else rivals.logsumexp(1)
        return own - (needed + against - rivals.amax(1)).clamp_min(0)

    def margins(self, logits: Tensor) -> Tensor:
        """By image and class; inf for the classes that are not wanted. NaN is a wrong answer, but no wanted one."""
        margins = self.lead(logits)[:, None] - logits
        margins = margins.masked_fill(margins.isnan(), torch.inf if self.aimed else -torch.inf)
        return margins.masked_fill(~self.wanted, torch.inf)

    def margin(self, logits: Tensor) -> Tensor:
        return self.margins(logits).amin(1)

    def log_odds(self, logits: Tensor) -> Tensor:
        """Of a wanted answer. It rises and falls with the cross-entropy loss, and does not saturate."""
        wanted, others = (logits.masked_fill(mask, -torch.inf).logsumexp(1) for mask in (~self.wanted, self.wanted))
        return wanted - others

    def cost(self, logits: Tensor) -> Tensor:
        """For a search by scores. A distant target's margin follows one leader; its odds reward all progress."""
        return -self.log_odds(logits) if self.aimed else self.margin(logits)

    def reached(self, logits: Tensor) -> Tensor:
        """Whether each answer is a failure. A tie goes to the class that argmax picks."""
        answers = predictions(logits)
        hit = self.wanted.gather(1, answers.clamp_min(0)[:, None])[:, 0].where(answers >= 0, not self.aimed)
        return hit if self.confidence is None else hit | (self.margin(logits) < 0)
