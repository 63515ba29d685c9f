"""NES and Bandits in L-inf with their papers' settings, to measure Brinell's against: no library's version installs.

They share no logic with Brinell. As in the papers, trial points may leave the ball, and checking a step is free.
"""

import torch
from torch import Tensor
from torch.nn import functional

from brinell.core.model import Forward

PROBE, STEP_SHARE, PAIRS, TILES, RATE = 0.1, 0.2, 50, 50, 100


@torch.no_grad()
def published(method: str, model: Forward, images: Tensor, labels: Tensor, eps: float, queries: int) -> list[int]:
    """The queries of each broken image."""
    points, needed = images.clone(), []
    prior = torch.zeros(*images.shape[:2], *(min(TILES, side) for side in images.shape[2:]))

    def loss(direction: Tensor) -> Tensor:
        trial = points + PROBE * functional.normalize(direction.flatten(1)).view_as(points)
        return functional.cross_entropy(model(trial), labels, reduction="none").view(-1, 1, 1, 1)

    def enlarged(tiles: Tensor) -> Tensor:
        return functional.interpolate(tiles, images.shape[2:])

    cost = 2 * PAIRS if method == "nes" else 2
    for spent in range(cost, queries + 1, cost):
        if method == "nes":
            gradient = sum((loss(noise) - loss(-noise)) * noise for noise in map(torch.randn_like, [points] * PAIRS))
        else:
            noise = torch.randn_like(prior) / prior[0].numel() ** 0.5
            slope = (loss(enlarged(prior.tanh() + noise)) - loss(enlarged(prior.tanh() - noise))) / PROBE
            prior = prior + RATE * slope * noise
            gradient = enlarged(prior)
        points = (points + STEP_SHARE * eps * gradient.sign()).clamp(images - eps, images + eps).clamp(0, 1)
        left = model(points).argmax(1) == labels
        needed += [spent] * int((~left).sum())
        images, labels, points, prior = images[left], labels[left], points[left], prior[left]
        if not len(images):
            break
    return needed
