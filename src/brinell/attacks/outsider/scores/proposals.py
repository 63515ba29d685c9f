"""What a search with scores tries next: a pattern of some kind, in a region of some shape and size."""

import torch
from torch import Tensor

from brinell.attacks.outsider.oracle import Oracle
from brinell.attacks.outsider.scores.chooser import Chooser, Trait
from brinell.attacks.outsider.scores.patterns import Patterns
from brinell.attacks.outsider.scores.regions import CHANNELS, SHAPES, regions
from brinell.attacks.outsider.scores.standing import Standing
from brinell.attacks.outsider.scores.transfer import Pursuit
from brinell.attacks.square import FIRST_AREA
from brinell.attacks.square_moves import Bumps
from brinell.core.norms import L1, Linf, per_image

# A region's area as a multiple of the usual one, and how often it is tried before anything is known.
_SIZES = {0.12: 0.8, 0.35: 1, 1: 1, 3: 1, 9: 0.5, torch.inf: 0.3}
_FIRST_AREA, _AREA_HALVES_AT = 0.5, 8
_BUMPS_IN_L1, _BUMPS_HALVE_AT = 20, 20
# The projection takes back what is too much, and makes good what [0, 1] cuts off.
_EXCESS = {"l2": 1.1, "l1": 1.5}


class Proposals:
    def __init__(self, oracle: Oracle, standing: Standing, pursuit: Pursuit | None) -> None:
        self._standing, self._generator = standing, oracle.search.generator
        self._patterns, self._bumps = Patterns(standing, pursuit, self._generator), Bumps(oracle.search)
        kinds = self._patterns.kinds
        # Square's own moves keep a change sparse, which L1 needs. They count as one more kind.
        priors = [*(kind.prior for kind in kinds), _BUMPS_IN_L1 * isinstance(standing.norm, L1)]
        traits = Trait.unordered(priors, 0.1), Trait.ordered(list(_SIZES.values()), 0.4), SHAPES, CHANNELS
        self._moves = Chooser(traits, self._generator)
        kind, size, _, _ = self._moves.values
        self._multiple = torch.tensor(list(_SIZES))[size]
        self._styled = torch.tensor([*(kind.styled for kind in kinds), False])[kind]
        self._bumping = kind == len(kinds)
        self._opening = (self._styled | self._bumping) & self._multiple.isinf()
        self._last = kind[:0], kind[:0]

    def next(self, at: Tensor, *, opening: bool) -> Tensor:
        """A change for each image. In the opening, it is a texture over the whole image."""
        moves = self._moves.draw(len(at), self._opening if opening else True)
        styles = self._patterns.styles.draw(len(at))
        self._last = moves, styles
        kinds, _, shapes, one_channel = self._moves.values[:, moves]
        change = self._standing.change.index_select(0, at)
        usual = _FIRST_AREA / (1 + self._standing.age[at.cpu()] / _AREA_HALVES_AT)
        shares = (self._multiple[moves] * usual * self._about(len(at), 1.5)).clamp_max(1)
        patterns = torch.zeros_like(change)
        for number, kind in enumerate(self._patterns.kinds):
            if len(these := (kinds == number).nonzero()[:, 0]):
                patterns[these] = kind.pattern(at[these], styles[these])
        # Both write over the change and the patterns.
        lay = self._replaced if isinstance(self._standing.norm, Linf) else self._blended
        places = self._standing.attention.places(at, self._generator)
        trial = lay(at, change, patterns, regions(change, shares, shapes, one_channel, places, self._generator))
        if len(these := self._bumping[moves].nonzero()[:, 0]):
            trial[these] = self._bumped(at[these], opening)
        return trial

    def learn(self, rewards: Tensor, forget: float) -> None:
        """From how well the last proposals did. The best moves change as a search goes on; the best styles hardly."""
        moves, styles = self._last
        self._moves.learn(moves, rewards, forget)
        styled = self._styled[moves]
        self._patterns.styles.learn(styles[styled], rewards[styled], forget / 3)

    def _replaced(self, at: Tensor, change: Tensor, patterns: Tensor, region: Tensor) -> Tensor:
        """Where a pattern is already in place, its opposite is tried, so that no query is asked twice."""
        signs = patterns.gt_(0).mul_(2).sub_(1)
        moves = self._standing.points(at, signs).ne_(self._standing.points(at, change)).mul_(region)
        return change.lerp_(signs.mul_(per_image(moves.flatten(1).amax(1) * 2 - 1, signs)), region)

    def _blended(self, at: Tensor, change: Tensor, patterns: Tensor, region: Tensor) -> Tensor:
        """Add about as much as the region holds, or would hold of an even spread."""
        norm = self._standing.norm
        even = region.flatten(1).mean(1) ** (1 / norm.order)
        amount = even.maximum(norm.size(change * region)) * self._about(len(at), 2).to(change)
        change.addcmul_(norm.unit(patterns.mul_(region)), per_image(amount, change))
        return self._standing.inside(at, norm.unit(change).mul_(_EXCESS[norm.name]))

    def _bumped(self, at: Tensor, opening: bool) -> Tensor:
        standing = self._standing
        images, eps = standing.images[at], standing.eps[at]
        if opening:
            return self._bumps.first(images, eps)
        area = FIRST_AREA / (1 + standing.age[at.cpu()].mean() / _BUMPS_HALVE_AT) * self._about(1, 2)
        return self._bumps.next(standing.change[at], float(area), images, eps)

    def _about(self, count: int, factor: float) -> Tensor:
        """Random numbers within this factor of 1."""
        return factor ** (2 * torch.rand(count, generator=self._generator) - 1)
