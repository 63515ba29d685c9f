"""Variations on a batch: shifts, mirror images and bad photos."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import functional

from brinell.analysis.natural.layout import Sweep
from brinell.config.harden import Augmentation
from brinell.core.norms import pick
from brinell.corruptions.choice import choose_kinds, find_kind
from brinell.corruptions.kind import Corruption
from brinell.corruptions.recipe import apply
from brinell.errors import InputError
from brinell.models.factory import import_name
from brinell.store.natural_records import SweepRecord
from brinell.training.records import PhotoRecord

_WEAKEST = 3
# The share of its right answers that a kind must cost to count as a weakness.
_LEAST_HARM = 0.02
_GROUPS = 8


def vary(images: Tensor, augment: Sequence[Augmentation], dice: Generator) -> Tensor:
    if "flip" in augment:
        images = pick((torch.rand(len(images), generator=dice) < 0.5).to(images.device), images.flip(3), images)
    if "shift" in augment:
        height, width = images.shape[2:]
        most = max(min(height, width) // 8, 1)
        padded = functional.pad(images, (most,) * 4, mode="replicate")
        corners = torch.randint(2 * most + 1, (len(images), 2), generator=dice).tolist()
        images = torch.stack(
            [one[:, y : y + height, x : x + width] for one, (y, x) in zip(padded, corners, strict=True)]
        )
    return images


@dataclass(frozen=True)
class BadPhotos:
    kinds: dict[str, tuple[Corruption, tuple[float, ...]]]
    """By name, each kind with its strengths."""
    missing: list[str]
    """The names of weak kinds whose code a run does not hold."""

    @property
    def records(self) -> dict[str, PhotoRecord]:
        return {
            name: PhotoRecord(title=kind.title, strengths=strengths, code=kind.code)
            for name, (kind, strengths) in self.kinds.items()
        }

    def spoil(self, images: Tensor, dice: Generator) -> Tensor:
        """In several groups, since BatchNorm would hide a change that a whole batch shares."""
        kinds, side = [*self.kinds.values()], min(images.shape[2:])
        groups = images.chunk(_GROUPS)
        draws = torch.randint(2**31, (len(groups), 3), generator=dice).tolist()
        spoiled = []
        for group, (which, level, seed) in zip(groups, draws, strict=True):
            kind, strengths = kinds[which % len(kinds)]
            spoiled.append(apply(kind.at(strengths[level % len(strengths)], side), group, seed))
        return torch.cat(spoiled)


def choose_photos(
    specs: Sequence[Any], weakest_first: Mapping[str, Sweep], stored: Mapping[str, SweepRecord], side: int
) -> BadPhotos:
    """The kinds that the user names, and those that hurt most in a run, at the strengths tested there."""
    named = choose_kinds(specs, import_name) if specs else {}
    kinds, missing = {name: (kind, kind.sweep(side)) for name, kind in named.items()}, list[str]()
    for name in _harmful(weakest_first):
        if len(kinds) == len(named) + _WEAKEST:
            break
        if name in named:
            continue
        if kind := _rebuilt(name, stored[name]):
            kinds[name] = kind, stored[name].strengths
        else:
            missing.append(name)
    return BadPhotos(kinds, missing)


def _harmful(sweeps: Mapping[str, Sweep]) -> Iterable[str]:
    for name, sweep in sweeps.items():
        clean = next(point.correct for point in sweep.curve if not point.strength)
        if min(point.correct for point in sweep.curve) < (1 - _LEAST_HARM) * clean:
            yield name


def _rebuilt(name: str, record: SweepRecord) -> Corruption | None:
    """A second range of one kind is stored under its name and a number."""
    try:
        _, kind = find_kind(name.partition(" ")[0], _no_code)
    except InputError:
        return None
    return kind if kind.code == record.code else None


def _no_code(*_where: object) -> None:
    """A run may come from somebody else, so no name in it gets a file run."""
