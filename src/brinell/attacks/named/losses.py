"""What the gradient attacks maximise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from brinell.core.goal import Goal


@dataclass(frozen=True)
class Aim:
    """A goal, and perhaps the one wanted class that each image is pushed towards."""

    goal: Goal
    target: Tensor | None = None

    def __getitem__(self, rows: Tensor) -> "Aim":
        return Aim(self.goal[rows], None if self.target is None else self.target[rows])


Loss = Callable[[Aim, Tensor], Tensor]


def margin(aim: Aim, logits: Tensor) -> Tensor:
    """Carlini and Wagner's loss: above 0 where the attack has succeeded."""
    if aim.target is None:
        return -aim.goal.margin(logits)
    return -aim.goal.margins(logits).gather(1, aim.target[:, None])[:, 0]


def cross_entropy(aim: Aim, logits: Tensor) -> Tensor:
    """As log-odds, which have the same gradient direction and the same order, and do not saturate."""
    goal, logits = aim.goal, logits.double()
    if goal.sigmoid_per_class and goal.confidence is not None:
        # The confidence is then no function of the odds between classes.
        return (-goal.margins(logits)).logsumexp(1)
    return goal.log_odds(logits)


def plain_cross_entropy(aim: Aim, logits: Tensor) -> Tensor:
    """As other tools compute it. Its gradient is lost where the model is very sure."""
    if aim.goal.aimed:
        return logits.log_softmax(1).masked_fill(~aim.goal.wanted, -torch.inf).logsumexp(1)
    return functional.cross_entropy(logits, aim.goal.labels, reduction="none")


def logit_ratio(aim: Aim, logits: Tensor) -> Tensor:
    """DLR (Croce and Hein 2020): the margin over the spread of the top logits. With too few classes, the margin."""
    # Over the untargeted spread, the margin of a class in third place would be a constant.
    ranks = 4 if aim.goal.aimed or aim.target is not None else 3
    if logits.shape[1] < ranks:
        return margin(aim, logits)
    top = logits.topk(ranks).values
    spread = top[:, 0] - top[:, 2:].mean(1)
    return margin(aim, logits) / spread.where(spread > 0, 1)


def way_left(loss: Loss, aim: Aim, logits: Tensor) -> Tensor:
    """About how far the loss must still rise for a failure. Where the loss and the margin disagree, the less."""
    left = -loss(aim, logits)
    return left if loss is logit_ratio else left.minimum(-margin(aim, logits))


LossName = Annotated[Literal["ce", "plain-ce", "margin", "dlr"], Field(description="ce, plain-ce, margin or dlr")]
LOSSES: dict[str, Loss] = {"ce": cross_entropy, "plain-ce": plain_cross_entropy, "margin": margin, "dlr": logit_ratio}
IN_WORDS = {
    "ce": "the cross-entropy loss (as log-odds)",
    "plain-ce": "the plain cross-entropy loss",
    "margin": "the margin loss",
    "dlr": "the DLR loss",
}
