"""Changes of a whole image that may weaken its class. None has a scale or costs a query."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from brinell.attacks.outsider.labels.habits import Choices
from brinell.attacks.outsider.labels.walk import Walker
from brinell.core.model import Model

_TINTS = ((1, 1, 1), (1, -1, 1), (1, 1, -1), (-1, 1, 1))
_ANGLES = 4


@dataclass
class Patterns:
    walker: Walker
    surrogates: Sequence[Model]

    def draw(self, choices: Choices, stage: int, at: Callable[[], Tensor]) -> Tensor:
        """`at` gives the point that the search has reached."""
        kinds: list[Callable[[Choices], Tensor]] = [self._wave, self._flat, self._own_detail, self._other_detail]
        kinds += [
            self.noise,
            self._earlier_failure,
            *[lambda choices: self._guess(choices, at())] * bool(self.surrogates),
        ]
        return choices.pick(("kind", stage), kinds)(choices)

    def noise(self, choices: Choices) -> Tensor:
        """Grey or coloured, and sharp or soft."""
        image = self.walker.image
        noise = self.walker.normal(1, choices.pick("colours", (1, image.shape[1])), *image.shape[2:])
        soft = choices.pick("soft", (False, True))
        return (functional.avg_pool2d(noise, 2, 1, 1)[..., 1:, 1:] if soft else noise).expand_as(image)

    def _wave(self, choices: Choices) -> Tensor:
        """Many networks are upset by stripes of some width, angle and colour."""
        image, dice = self.walker.image, choices.dice
        height, width = image.shape[2:]
        step = choices.pick("period", range(max(2 * int(math.log2(max(height, width))) - 1, 1)))
        turn = choices.pick("angle", range(_ANGLES))
        if step:
            angle = (turn + dice.uniform(-0.3, 0.3)) * math.pi / _ANGLES
            rate = math.pi / 2 ** ((step + dice.random() - 0.5) / 2)
            rates = rate * math.sin(angle), rate * math.cos(angle)
        else:
            # The finest stripes and the checkerboard, which a stride of 2 turns into a flat shift.
            rates = math.pi * (turn > 0), math.pi * (turn != _ANGLES // 2)
        down, across = (torch.arange(length, device=image.device) for length in (height, width))
        phase = down[:, None] * rates[0] + across * rates[1]
        return phase.add_(dice.uniform(0, math.tau)).cos_() * self._tint(choices, "wave")

    def _flat(self, choices: Choices) -> Tensor:
        return (self._tint(choices, "flat") * choices.dice.choice((-1, 1))).expand_as(self.walker.image)

    def _tint(self, choices: Choices, purpose: str) -> Tensor:
        image = self.walker.image
        channels = image.shape[1]
        signs = choices.pick(("tint", purpose), _TINTS) if channels == 3 else choices.dice.choices((-1, 1), k=channels)
        return image.new_tensor(signs).view(1, -1, 1, 1)

    def _own_detail(self, choices: Choices) -> Tensor:
        """Blur or sharpen."""
        return _detail(self.walker.image, choices, "own") * choices.pick("sharpen", (-1, 1))

    def _other_detail(self, choices: Choices) -> Tensor:
        """Trade this image's detail for another's."""
        images = self.walker.search.images
        return _detail(images[choices.dice.randrange(len(images)), None] - self.walker.image, choices, "other")

    def _earlier_failure(self, choices: Choices) -> Tensor:
        search = self.walker.search
        rows = search.broken()
        rows = rows[rows != self.walker.row]
        if not len(rows):
            return self._wave(choices)
        alike = rows[search.goal.labels[rows] == search.goal.labels[self.walker.row]]
        row = choices.dice.choice(
            (alike if len(alike) and choices.pick("same class", (False, True)) else rows).tolist()
        )
        return search.adversarial[row, None] - search.images[row, None]

    def _guess(self, choices: Choices, at: Tensor) -> Tensor:
        """A surrogate's gradient, somewhere on the way to the point."""
        walker = self.walker
        goal = walker.search.goal[walker.row : walker.row + 1]
        point = walker.image.lerp(at, choices.dice.random())
        surrogate = choices.pick("surrogate", self.surrogates)
        return surrogate.gradients(point, lambda logits, _: goal.log_odds(logits))[1]


def _detail(image: Tensor, choices: Choices, purpose: str) -> Tensor:
    """What is finer than some scale."""
    size = image.shape[2:]
    scale = 2 ** choices.pick(("scale", purpose), range(1, max(size).bit_length() + 1))
    coarse = functional.adaptive_avg_pool2d(image, (math.ceil(size[0] / scale), math.ceil(size[1] / scale)))
    return image - functional.interpolate(coarse, size, mode="bilinear")
