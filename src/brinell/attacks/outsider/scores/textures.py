"""Regular patterns of signs. A network reacts far more to some periods, directions and colours than to others."""

import torch
from torch import Tensor

from brinell.attacks.outsider.scores.chooser import Chooser, Trait
from brinell.core.norms import per_image

_PERIODS = (2, 2.5, 3, 4, 6, 8, 12, 16, 24, 32)
# Half a turn along a square, whose corners at period 2 are the checkerboard.
_DIRECTIONS = ((1, 0), (1, 0.5), (1, 1), (0.5, 1), (0, 1), (-0.5, 1), (-1, 1), (-1, 0.5))
_DETUNED_SHARE, _DETUNING = 0.5, 0.2


class Textures:
    """A style is a period, a direction and a colour. `styles` learns which of them move the model."""

    def __init__(self, like: Tensor, generator: torch.Generator) -> None:
        self._like, self._generator = like, generator
        channels, height, width = like.shape[1:]
        self._down, self._across = torch.arange(height).to(like)[:, None], torch.arange(width).to(like)
        periods = [period for period in _PERIODS if period <= max(height / 2, width / 2, 2)]
        tints = channels if channels > 1 else 0
        self.styles = Chooser([Trait.ordered([1] * len(periods), 0.4), _directions(), _colours(tints)], generator)
        period, direction, colour = self.styles.values
        self._periods = torch.tensor(periods).float()[period]
        self._frequencies = torch.tensor(_DIRECTIONS)[direction] / self._periods[:, None]
        self._colours = torch.where(colour[:, None] == torch.arange(channels) + 1, -1, 1)

    def waves(self, styles: Tensor) -> Tensor:
        return self._coloured(1 - 2 * (self._bands(styles) & 1), styles)

    def stripes(self, styles: Tensor) -> Tensor:
        """Waves whose bands have random signs."""
        return self._coloured(self._sign_per_cell(self._bands(styles)), styles)

    def blocks(self, styles: Tensor) -> Tensor:
        side = self._per_image(self._periods[styles] / 2)
        cells = (self._down / side).long() * len(self._across) + (self._across / side).long()
        return self._coloured(self._sign_per_cell(cells), styles)

    def flat(self, styles: Tensor) -> Tensor:
        """One sign for each channel, as in Square."""
        return self._signs(len(styles), self._like.shape[1], 1, 1).expand(-1, *self._like.shape[1:])

    def _bands(self, styles: Tensor) -> Tensor:
        """Which half period each pixel lies in. No number is negative."""
        dice = torch.rand(4, len(styles), generator=self._generator)
        detuning = _DETUNING * (dice[:2] - 0.5) * (dice[2] < _DETUNED_SHARE)
        across, down = map(self._per_image, 2 * self._frequencies[styles].T * (1 + detuning))
        start = self._per_image(2 * (dice[3] + len(self._across)))
        return (start + across * self._across + down * self._down).long()

    def _sign_per_cell(self, cells: Tensor) -> Tensor:
        return self._signs(len(cells), int(cells.max()) + 1).gather(1, cells.flatten(1)).view(cells.shape)

    def _coloured(self, signs: Tensor, styles: Tensor) -> Tensor:
        return signs * self._colours[styles].to(self._like)[:, :, None, None]

    def _signs(self, *shape: int) -> Tensor:
        return (2 * torch.randint(2, shape, generator=self._generator) - 1).to(self._like)

    def _per_image(self, values: Tensor) -> Tensor:
        return per_image(values.to(self._like), self._like)


def _directions() -> Trait:
    """A direction is most like its mirror image and the one at right angles."""
    count = len(_DIRECTIONS)
    each = torch.arange(count)
    akin = ((each[:, None] - each) % count == count // 2) | ((each[:, None] + each) % count == 0)
    return Trait(torch.where(each % 2 == 0, 1, 0.5), torch.where(akin, 0.4, 0.2).fill_diagonal_(1))


def _colours(tints: int) -> Trait:
    """Grey, which is tried half of the time, and then each channel against the others."""
    likeness = torch.full((1 + tints, 1 + tints), 0.05)
    likeness[1:, 1:] = 0.4
    return Trait(torch.tensor([max(tints, 1)] + [1] * tints).float(), likeness.fill_diagonal_(1))
