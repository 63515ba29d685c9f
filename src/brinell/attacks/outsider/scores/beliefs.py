"""What the replies so far say about the model near each image. Rejected changes tell as much as accepted ones."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from brinell.core.norms import per_image

# The spread of replies, as a multiple of what a linear model would explain.
_CURVED = 1.3
# How strongly the slopes at neighbouring pixels are expected to agree.
_SMOOTHNESS = 4
_CELLS = 16
_CONTRAST_WEIGHT, _FOCUS = 0.25, 1.5
_RATE, _LARGEST_SURPRISE, _MEMORY = 0.35, 2, 8
_LEVEL, _TINY = 1 / 255, 1e-20
_VALUES_IN_CACHE = 250_000


class Slope:
    """Bayesian linear regression of gains on steps, which keeps one variance for each value of an image."""

    def __init__(self, images: Tensor) -> None:
        self.mean, self._doubt = torch.zeros_like(images), torch.ones_like(images)

    def learn(self, at: Tensor, step: Tensor, gain: Tensor) -> None:
        """On a CPU, a few images at a time: the many passes over them then stay in the cache."""
        count = len(at) if step.is_cuda else max(_VALUES_IN_CACHE // step[0].numel(), 1)
        for part in zip(at.split(count), step.split(count), gain.split(count), strict=True):
            self._update(*part)

    def _update(self, at: Tensor, step: Tensor, gain: Tensor) -> None:
        mean, doubt = self.mean.index_select(0, at), self._doubt.index_select(0, at)
        spread = doubt.sqrt()
        pull = spread * step
        pull = pull.add_(blurred(blurred(pull, 1), 1), alpha=_SMOOTHNESS).mul_(spread).div_(1 + _SMOOTHNESS / 9)
        share = pull / per_image((pull * step).flatten(1).sum(1) * _CURVED + _TINY, step)
        self.mean.index_copy_(0, at, mean.addcmul_(share, per_image(gain - (mean * step).flatten(1).sum(1), step)))
        self._doubt.index_copy_(0, at, doubt.addcmul_(share, pull, value=-1).clamp_min_(0))


class Attention:
    """By cell of a coarse grid, the log of how much a change there moves the scores. It lives on the CPU."""

    def __init__(self, images: Tensor) -> None:
        contrast = blurred(_cells((images - blurred(images, 2)).abs_()) + _LEVEL, 1).log().flatten(1)
        self._weight = _CONTRAST_WEIGHT * (contrast - contrast.mean(1, keepdim=True))
        self._usual, self._seen = torch.zeros(len(images)), torch.zeros(len(images))

    def places(self, at: Tensor, generator: torch.Generator) -> Tensor:
        """How far down, and how far across, to change each image next: from 0 to 1."""
        cells = torch.multinomial((_FOCUS * self._weight[at.cpu()]).softmax(1), 1, generator=generator)[:, 0]
        return (torch.stack([cells // _CELLS, cells % _CELLS]) + torch.rand(2, len(at), generator=generator)) / _CELLS

    def learn(self, at: Tensor, step: Tensor, gain: Tensor) -> None:
        energy, gain = _cells(step.square()).flatten(1), gain.float().cpu()
        reached = (energy / energy.amax(1, keepdim=True)).sqrt()
        # A step that is spread over the image says nothing of where, and a tie nothing of how much.
        told = (reached.mean(1) < 0.5) & (gain != 0)
        at, energy, reached, gain = at.cpu()[told], energy[told], reached[told], gain[told]
        expected = (energy.log() + 2 * self._weight[at]).logsumexp(1) / 2
        surprise = gain.abs().log() - expected - self._usual[at]
        self._seen[at] += 1
        self._usual[at] += surprise / self._seen[at].clamp_max(_MEMORY)
        surprise = surprise.clamp(-_LARGEST_SURPRISE, _LARGEST_SURPRISE) * (self._seen[at] > 1)
        self._weight[at] += _RATE * surprise[:, None] * (reached - reached.mean(1, keepdim=True))


def blurred(images: Tensor, reach: int) -> Tensor:
    """The mean over a square that reaches this far from each pixel."""
    height, width = images.shape[2:]
    starts, padded = range(2 * reach + 1), functional.pad(images, [reach] * 4, mode="replicate")
    rows = functools.reduce(torch.add, (padded[:, :, start : start + height] for start in starts))
    return functools.reduce(torch.add, (rows[..., start : start + width] for start in starts)) / len(starts) ** 2


def _cells(values: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(values.mean(1, keepdim=True), _CELLS).float().cpu()
