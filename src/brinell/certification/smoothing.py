"""Randomized smoothing (Cohen et al. 2019): certify the class that a model gives most often under Gaussian noise.

The class under test is the true one, so no draws are spent on choosing it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brinell.certification.sequential import VoteTest, next_look
from brinell.core.margins import NO_ANSWER, predictions
from brinell.core.model import Model
from brinell.errors import InputError
from brinell.models.network import Network
from brinell.progress import OnShare

_VALUES_AT_A_TIME = 2**21


@dataclass(frozen=True)
class Noise:
    sigma: float
    clipped: bool
    """Whether noisy pixels are cut to [0, 1]. That counts as a first step of the model, so the proof still holds."""

    def add(self, images: Tensor, generator: torch.Generator) -> Tensor:
        noisy = torch.randn(images.shape, generator=generator).to(images).mul_(self.sigma).add_(images)
        return noisy.clamp(0, 1) if self.clipped else noisy


@torch.no_grad()
def needs_clipping(network: Network, forward: Callable[[Tensor], Tensor], like: Tensor) -> bool:
    """Whether the model can only take pixels in [0, 1]."""
    if network.service or network.eight_bit or network.preprocess:
        return True
    wild = torch.rand(2, *like.shape[1:], generator=torch.Generator().manual_seed(0)).to(like) * 3 - 1
    try:
        return bool(forward(wild).isnan().any())
    except Exception:
        # If something else is wrong, the first real call fails too.
        return True


def check_smoothable(model: Model) -> None:
    """The proof needs each vote to depend on its own draw alone."""
    if model.unstable:
        raise InputError("This model's scores depend on the other images of a batch: fix that before smoothing it.")


class Votes(NamedTuple):
    answer: Tensor
    """The class that has the majority, with confidence; NO_ANSWER for an abstention."""
    radius: Tensor
    """Within which the true class keeps the majority; -1 where it is not the answer."""
    draws: Tensor


def smooth(
    model: Model,
    images: Tensor,
    labels: Tensor,
    noise: Noise,
    test: VoteTest,
    seed: int,
    on_progress: OnShare = lambda _share: None,
) -> Votes:
    check_smoothable(model)
    generator, count, own = torch.Generator().manual_seed(seed), len(images), labels.cpu().numpy()
    # The last column counts NaN answers.
    votes = np.zeros((count, model.class_count + 1), dtype=np.int64)
    lower, answer, used = np.zeros(count), np.full(count, NO_ANSWER), np.zeros(count, dtype=np.int64)
    live, draws = np.arange(count), 0
    while len(live):
        more = next_look(draws, test.most_draws) - draws
        for rows in _batches(torch.from_numpy(live), more, model, images):
            answers = predictions(model.draw(noise.add(images[rows.to(images.device)], generator)))
            np.add.at(votes, (rows.numpy(), answers.cpu().numpy()), 1)
        used[live] = draws = draws + more
        hits, leader = votes[live, own[live]], votes[live, :-1].argmax(1)
        lower[live] = np.maximum(lower[live], test.lower_bound(hits, draws))
        answer[live] = np.where(test.lower_bound(votes[live, leader], draws) > 0.5, leader, answer[live])
        live = live[test.undecided(hits, draws, lower[live], answer[live] != NO_ANSWER)]
        on_progress(1 - len(live) / count)
    radius = np.where(answer == own, test.radius(lower), -1)
    return Votes(*map(torch.from_numpy, (answer, radius, used)))


def _batches(rows: Tensor, times: int, model: Model, images: Tensor) -> Iterator[Tensor]:
    """Each row so many times. A random model may share its luck within a call, so it sees an image once in each."""
    size = max(_VALUES_AT_A_TIME // images[0].numel(), 1)
    size = min(size, len(rows)) if model.draws > 1 else size
    for start in range(0, len(rows) * times, size):
        yield rows[torch.arange(start, min(start + size, len(rows) * times)) % len(rows)]
