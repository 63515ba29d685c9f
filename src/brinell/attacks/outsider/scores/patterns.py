"""The kinds of pattern that a query may lay into a region. Only a pattern's direction matters, not its size."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from brinell.attacks.outsider.scores.beliefs import blurred
from brinell.attacks.outsider.scores.standing import Standing
from brinell.attacks.outsider.scores.textures import Textures
from brinell.attacks.outsider.scores.transfer import Pursuit
from brinell.core.norms import NORMS, per_image


class Kind(NamedTuple):
    pattern: Callable[[Tensor, Tensor], Tensor]
    """From places in the standing, and a style for each."""
    prior: float
    """How often it is tried before anything is known."""
    styled: bool = False


class Patterns:
    def __init__(self, standing: Standing, pursuit: Pursuit | None, generator: torch.Generator) -> None:
        self._standing, self._generator = standing, generator
        textures = Textures(standing.images, generator)
        self.styles = textures.styles
        self.kinds = [
            Kind(lambda _, styles: textures.waves(styles), 3, styled=True),
            Kind(lambda _, styles: textures.stripes(styles), 1, styled=True),
            Kind(lambda _, styles: textures.blocks(styles), 0.5, styled=True),
            Kind(lambda _, styles: textures.flat(styles), 2),
            Kind(lambda at, _: -standing.change[at], 0.7),
            Kind(lambda at, _: self._shifted(standing.change[at]), 0.7),
            Kind(lambda at, _: self._against_edges(at), 1.5),
            Kind(lambda at, _: self._borrowed(at), 1),
            Kind(lambda at, _: blurred(standing.slope.mean[at], self._below(2)), 2),
        ]
        if pursuit:
            self.kinds.append(Kind(lambda at, _: self._guided(at, pursuit), 4))

    def _shifted(self, change: Tensor) -> Tensor:
        shifts = (self._chance(2) - 0.5) * torch.tensor(change.shape[2:]) * self._chance(1) ** 2
        return change.roll(shifts.round().long().tolist(), (2, 3))

    def _against_edges(self, at: Tensor) -> Tensor:
        """What blurs the image. Where that is faint, the present change stays."""
        standing = self._standing
        images = standing.images[at]
        blur = blurred(images, 1 + self._below(3)) - images
        faint = per_image(standing.eps[at] * self._chance(len(at)).to(images), images)
        return torch.addcmul(blur, standing.change[at], faint)

    def _borrowed(self, at: Tensor) -> Tensor:
        """Another image's change, likely one that raised this image's rival and lowered its answer."""
        standing = self._standing
        goal, logits = standing.goal[at], standing.logits[at]
        rival, answer = goal.margins(logits).argmin(1), logits.masked_fill(goal.wanted, -torch.inf).argmax(1)
        moved = (standing.logits - standing.clean_logits).T
        use = (moved[rival] - moved[answer]).nan_to_num(0, 0, 0)
        odds = (2 * use / use.std(1, keepdim=True, correction=0)).nan_to_num(0, 0, 0).softmax(1)
        return self._shifted(standing.change[torch.multinomial(odds.cpu(), 1, generator=self._generator)[:, 0]])

    def _guided(self, at: Tensor, pursuit: Pursuit) -> Tensor:
        """The surrogates' pull, for rivals drawn by the model's own scores. Where it is faint, the change stays."""
        standing = self._standing
        change, logits = standing.change[at], standing.logits[at]
        drawn = logits - self._chance(*logits.shape).log().neg().log().to(logits)
        gradient = pursuit.pull(at, standing.points(at, change), drawn)
        faint = 2 ** (3 * self._chance(len(at)).to(change) - 2) / change[0].numel()
        return torch.addcmul(NORMS["l1"].unit(gradient), change, per_image(faint, change))

    def _chance(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator)

    def _below(self, limit: int) -> int:
        return int(torch.randint(limit, (), generator=self._generator))
