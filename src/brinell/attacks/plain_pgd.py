"""What the usual recipe would have claimed: PGD on the model's own gradients, with no questions asked."""

import dataclasses

from torch import Tensor

from brinell.attacks.named.catalogue import resolve
from brinell.core.goal import Goal
from brinell.core.model import Model
from brinell.core.norms import Norm
from brinell.core.search import Search

RECIPE = "pgd:steps=20:restarts=1:loss=plain-ce:patient=true"


def plain_pgd(model: Model, images: Tensor, goal: Goal, norm: Norm, eps: float, seed: int) -> Tensor:
    """Each image's breaking distance. Where the model has no gradient of its own, only the random start is left."""

    def without_gradient(points: Tensor) -> Tensor:
        return model.deployed(points.detach()) + 0 * points.sum()

    unaided = dataclasses.replace(
        model, stand_in=model.plain or without_gradient, draws=1, mends_gradients=False, passes=0
    )
    search = Search(unaided, images, goal, norm, [eps], seed)
    resolve(RECIPE).run(search)
    model.passes += unaided.passes
    return search.distance
