"""Choose among many related options, more often those that have lately paid."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_TRUST_IN_PRIOR = 4
_GREED = 2.5


class Trait(NamedTuple):
    """One way in which options differ."""

    prior: Tensor
    """How often each of its values is tried before anything is known."""
    likeness: Tensor
    """From 0 to 1, how much a reward for one value tells of another."""

    @classmethod
    def unordered(cls, prior: Sequence[float], likeness: float) -> "Trait":
        return cls(torch.tensor(prior).float(), torch.full((len(prior), len(prior)), likeness).fill_diagonal_(1))

    @classmethod
    def ordered(cls, prior: Sequence[float], likeness: float) -> "Trait":
        """`likeness` is that of neighbours."""
        places = torch.arange(len(prior))
        return cls(torch.tensor(prior).float(), likeness ** (places[:, None] - places).abs())


class Chooser:
    """An option is one value of each trait. All tensors here are on the CPU."""

    def __init__(self, traits: Sequence[Trait], generator: torch.Generator) -> None:
        self._generator = generator
        self._prior, self._likeness = (functools.reduce(torch.kron, parts) for parts in zip(*traits, strict=True))
        self._earned, self._tried = torch.zeros_like(self._prior), torch.zeros_like(self._prior)
        self.values = torch.cartesian_prod(*(torch.arange(len(trait.prior)) for trait in traits)).T
        """By trait and option."""

    def draw(self, count: int, allowed: Tensor | bool = True) -> Tensor:
        worth = (self._earned + _TRUST_IN_PRIOR) / (self._tried + _TRUST_IN_PRIOR)
        return torch.multinomial(self._prior * worth**_GREED * allowed, count, True, generator=self._generator)

    def learn(self, chosen: Tensor, rewards: Tensor, forget: float) -> None:
        """An ordinary reward is 1. The share `forget` of all earlier evidence is dropped."""
        told = self._likeness[chosen]
        self._earned = self._earned * (1 - forget) + rewards @ told
        self._tried = self._tried * (1 - forget) + told.sum(0)
