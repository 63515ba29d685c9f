"""The named PGD attack, turned to training."""

import dataclasses

import torch
from torch import Generator, Tensor
from torch.nn import functional

from brinell.attacks.named.losses import Aim, Loss, cross_entropy
from brinell.attacks.named.pgd import Pgd, Walk
from brinell.core.goal import Goal
from brinell.core.model import Model
from brinell.core.norms import Norm
from brinell.core.search import Search

CHECK_STEPS = 10
# As shares of eps: the steps together cross the ball, and a single one is that of Wong et al. 2020.
_REACH, _LONGEST_STEP = 2.0, 1.25
_TRADES_START = 1e-3


def hardest(
    model: Model, images: Tensor, labels: Tensor, norm: Norm, eps: float, steps: int, dice: Generator
) -> Tensor:
    """Points of high cross-entropy, from a random start. With one step this is fast FGSM training's attack."""
    # Nothing is judged, so the search is spared its pass over the clean images.
    unasked = dataclasses.replace(model, deployed=lambda part: part.new_zeros(len(part), model.class_count))
    walk = _start(_search(unasked, images, labels, norm, eps, dice), eps, cross_entropy)
    walk.start_at_random()
    return _to_the_top(walk, steps)


def farthest(
    model: Model, images: Tensor, labels: Tensor, norm: Norm, eps: float, steps: int, dice: Generator
) -> Tensor:
    """Points whose answers differ most from the clean ones (TRADES, Zhang et al. 2019)."""
    search = _search(model, images, labels, norm, eps, dice)

    def loss(_aim: Aim, logits: Tensor) -> Tensor:
        # So near the start the divergence is lost in float32's rounding.
        return divergence(search.clean_logits.double(), logits.double())

    walk = _start(search, eps, loss)
    walk.points = walk.project(images + _TRADES_START * torch.randn(images.shape, generator=dice).to(images))
    return _to_the_top(walk, steps)


def divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    """KL(clean || attacked) of each image, from logits."""
    return functional.kl_div(attacked.log_softmax(1), clean.log_softmax(1), reduction="none", log_target=True).sum(1)


def withstands_pgd(model: Model, images: Tensor, labels: Tensor, norm: Norm, eps: float, dice: Generator) -> Tensor:
    """By the attack and the judge of a run."""
    search = _search(model, images, labels, norm, eps, dice)
    Pgd(steps=CHECK_STEPS, restarts=1).run(search)
    return search.distance.isinf()


def _search(model: Model, images: Tensor, labels: Tensor, norm: Norm, eps: float, dice: Generator) -> Search:
    whole = dataclasses.replace(model, batch_size=len(images))
    seed = int(torch.randint(2**62, (), generator=dice))
    return Search(whole, images, Goal.untargeted(labels, model.class_count), norm, [eps], seed)


def _start(search: Search, eps: float, loss: Loss) -> Walk:
    rows = torch.arange(len(search.images), device=search.images.device)
    return Walk(search, rows, search.radii.new_full(rows.shape, eps), loss)


def _to_the_top(walk: Walk, steps: int) -> Tensor:
    """A test stops at an image's first failure. Training wants the highest loss, so every image stays to the end."""
    for _ in range(steps):
        walk.measure()
        walk.advance(min(_REACH / steps, _LONGEST_STEP))
    return walk.points
