"""What every named attack is: frozen settings, and a way to attack some images at given radii."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, ClassVar

import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from torch import Tensor

from brinell.core.model import Model
from brinell.core.norms import Norm
from brinell.core.search import Search
from brinell.errors import InputError
from brinell.progress import OnShare


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError
    try:
        return float(Fraction(value)) if isinstance(value, str) else value
    except ArithmeticError:
        raise ValueError from None


Count = Annotated[int, BeforeValidator(_number), Field(ge=1, description="a whole number from 1 up")]
Positive = Annotated[float, BeforeValidator(_number), Field(gt=0, allow_inf_nan=False, description="a number above 0")]
Share = Annotated[float, BeforeValidator(_number), Field(gt=0, le=1, description="a number above 0 and at most 1")]
Switch = Annotated[bool, Field(description="true or false")]


class Method(BaseModel, ABC):
    """The fields of a subclass are the attack's settings."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    family: ClassVar[str]

    @property
    def name(self) -> str:
        """As it is typed, with the settings that differ from the defaults."""
        return spelled(self.family, self.model_dump(exclude_defaults=True)).lower()

    @property
    def single_step(self) -> bool:
        return False

    @property
    def needs_gradients(self) -> bool:
        return True

    @property
    def scale_free(self) -> bool:
        """Whether it is known to work however large the logits are."""
        return getattr(self, "loss", None) != "plain-ce"

    @abstractmethod
    def describe(self, norm: Norm) -> str:
        """One sentence for the report."""

    def check(self, norm: Norm, model: Model) -> None:
        """Refuse what this cannot attack."""
        if self.needs_gradients and model.stand_in is None:
            lack = "this model gives none" if model.access == "white-box" else f"an outsider sees only {model.access}"
            other = "rays, hopskipjump" if model.access == "labels" else "square"
            raise InputError(f"{self.name} needs gradients, and {lack}: use {other} or auto.")

    def attack(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        """Attack each of `rows` within its own radius, unless it is already broken there."""
        self.check(search.norm, search.model)
        worthwhile = search.survives(rows, eps) & search.attacked[rows] & (eps > 0)
        if worthwhile.any():
            self._attack(search, rows[worthwhile], eps[worthwhile])

    def run(self, search: Search, on_progress: OnShare = lambda _: None) -> None:
        """Search the whole grid, going up the radii on what still survives."""
        self.check(search.norm, search.model)
        radii = self._radii(search)
        for done, radius in enumerate(radii, 1):
            rows = search.standing()
            self.attack(search, rows, radius.expand(len(rows)))
            on_progress(done / len(radii))

    def _radii(self, search: Search) -> Tensor:
        return search.radii[1:]

    @abstractmethod
    def _attack(self, search: Search, rows: Tensor, eps: Tensor) -> None: ...


class GivesUp(Method):
    """Ends a run that is plainly out of reach, unless it is told to be patient."""

    patient: Switch = False

    def describe(self, norm: Norm) -> str:
        ending = "no run is given up" if self.patient else "a run that is plainly out of reach is given up"
        return f"{self._in_words(norm)}; {ending}."

    @abstractmethod
    def _in_words(self, norm: Norm) -> str: ...


class Stepwise(Method):
    """Has a setting `steps`, at 1 of which it is only a probe."""

    @property
    def single_step(self) -> bool:
        return bool(self.model_dump()["steps"] == 1)


class MinimumNorm(Method):
    """Seeks each image's closest failure, so one run serves the grid. An image leaves once that is within eps."""

    def _radii(self, search: Search) -> Tensor:
        return search.radii[1:2]


def survivors(search: Search, rows: Tensor, eps: Tensor, rounds: int) -> Iterator[tuple[Tensor, Tensor]]:
    """For each round, the rows that are not yet broken, and their radii."""
    for _ in range(rounds):
        standing = search.survives(rows, eps)
        if standing.any():
            yield rows[standing], eps[standing]


def each_target(search: Search, rows: Tensor, eps: Tensor, most: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """As `survivors`, with each row's next wanted class: the one with the highest clean score comes first."""
    margins, targets = search.goal[rows].margins(search.clean_logits[rows]).sort(stable=True)
    for rank in range(min(most, targets.shape[1])):
        left = search.survives(rows, eps) & (margins[:, rank] < torch.inf)
        if left.any():
            yield rows[left], eps[left], targets[left, rank]


def spelled(family: str, settings: dict[str, Any]) -> str:
    return ":".join([family, *(f"{key}={value}" for key, value in settings.items())])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
