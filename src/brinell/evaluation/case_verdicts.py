"""Whether saved pictures fool the deployed model."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from brinell.core.goal import Goal
from brinell.core.margins import predictions
from brinell.core.model import Model
from brinell.store.case_files import Pixels

# A picture that fools a random model half of the time does so on this many draws less than once in a hundred.
DRAWS, _CLEAR_MAJORITY = 64, 42


def as_images(pictures: Sequence[Pixels], model: Model) -> Tensor:
    levels = torch.from_numpy(np.stack([np.atleast_3d(picture) for picture in pictures]))
    return (levels.permute(0, 3, 1, 2).contiguous() / 255).to(model.device)


def fools(model: Model, goal: Goal, images: Tensor, *, clearly: bool = False) -> tuple[Tensor, Tensor]:
    """Per image, whether the attacker wins, and the answer. A random model is judged by most of some fresh draws.

    `clearly` asks for more than rounding noise or luck, so that another process gets the same verdict.
    """
    if model.draws == 1:
        logits = model.logits(images)
        clear = goal.margin(logits) <= -model.noise if clearly else True
        return goal.reached(logits) & clear, predictions(logits)
    draws = (model.draw(images) for _ in range(DRAWS))
    wins, answers = zip(*((goal.reached(logits), predictions(logits)) for logits in draws), strict=True)
    needed = _CLEAR_MAJORITY if clearly else DRAWS // 2 + 1
    won, answered = torch.stack(wins, 1), torch.stack(answers, 1)
    fooled = won.sum(1) >= needed
    usual = [
        row[agrees].mode().values if agrees.any() else row[0]
        for row, agrees in zip(answered, won == fooled[:, None], strict=True)
    ]
    return fooled, torch.stack(usual)
