"""What the attacker may do, wants, and uses: the settings of a run, fitted to a model."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from brinell.attacks import engine
from brinell.attacks.named.black_box import OUTSIDERS, Transfer
from brinell.attacks.named.catalogue import Method, resolve
from brinell.attacks.named.queried import Queried
from brinell.attacks.named.random_search import SquareAttack
from brinell.attacks.outsider.spending import least_queries, share_of
from brinell.config import Config
from brinell.core.goal import Goal
from brinell.core.model import Model
from brinell.core.norms import NORMS
from brinell.core.search import Search
from brinell.errors import InputError, some
from brinell.models.surrogates import Surrogates

AUTO = "auto"
DEFAULT_QUERIES = {"quick": 200, "standard": 1000, "thorough": 5000}
"""An outsider's queries per image, by effort."""


@dataclass(frozen=True)
class Threat:
    config: Config
    model: Model
    auto: bool
    """Whether Brinell's own engine is among the attacks."""
    methods: tuple[Method, ...]
    """The named attacks."""
    wanted: tuple[int, ...]
    """The target, or the benign classes."""
    sources: tuple[int, ...]
    """The malicious classes; empty for all that are not wanted."""
    surrogates: Surrogates
    queries: int | None
    """The most that one search may ask about an image. None for white-box access without --queries."""

    @property
    def restricted(self) -> bool:
        return self.model.access != "white-box"

    def turns(self) -> dict[str, Method | None]:
        """The attacks by name. None is the engine, which needs white-box access."""
        own = {AUTO: OUTSIDERS.get(self.model.access)} if self.auto else {}
        return own | {method.name: method for method in self.methods}

    def allowance(self, method: Queried) -> int | None:
        """One attack's queries per image over the whole grid. None for Square without a limit, which has its own."""
        if self.queries is None:
            return None if isinstance(method, SquareAttack) else method.queries
        share = share_of(self.queries, self._queried, self.model)
        return min(share, method.queries) if "queries" in method.model_fields_set else share

    @property
    def least_queries(self) -> int:
        return least_queries(self._queried, self.model)

    @property
    def _queried(self) -> int:
        """How many of the attacks share an image's queries."""
        return sum(isinstance(method, Queried) for method in self.turns().values())

    def within(self, queries: int) -> "Threat":
        """The same with another limit, which must leave every attack something to spend."""
        if queries < (least := self.least_queries):
            raise InputError(f"The clean image and the checks would use up --queries {queries}: give {least} or more.")
        return dataclasses.replace(self, queries=queries)

    def surrogates_for(self, search: Search) -> list[Model]:
        return [surrogate.model for surrogate in self.surrogates.fitted(search.images.shape[1:])]

    def goal(self, labels: Tensor, targets: Tensor | None = None) -> Goal:
        """`targets` gives each image a target of its own."""
        classes = torch.arange(self.model.class_count, device=labels.device)
        if targets is not None:
            return Goal.towards(labels, classes == targets[:, None])
        if not self.wanted:
            return self.wrong_answer(labels, confident=self.config.success == "confidence")
        wanted = torch.isin(classes, labels.new_tensor(self.wanted)).expand(len(labels), -1)
        malicious = torch.isin(labels, labels.new_tensor(self.sources)) | (not self.sources)
        return Goal.towards(labels, wanted & malicious[:, None])

    def wrong_answer(self, labels: Tensor, *, confident: bool) -> Goal:
        return dataclasses.replace(
            Goal.untargeted(labels, self.model.class_count),
            confidence=self.config.threshold if confident else None,
            sigmoid_per_class=self.model.sigmoid_per_class,
        )

    def search(self, images: Tensor, goal: Goal, seed: int) -> Search:
        return Search(self.model, images, goal, NORMS[self.config.norm], self.config.eps, seed)

    @property
    def confidence(self) -> float | None:
        """The threshold, where accuracy under attack is measured both with it and without."""
        asked = self.config.success == "confidence" or (self.config.confidence and not self.wanted)
        return self.config.threshold if asked and self.model.access != "labels" else None

    def descriptions(self) -> dict[str, str]:
        """Each attack's name, and its settings in words."""
        return {name: self._describe(method) for name, method in self.turns().items()}

    def _describe(self, method: Method | None) -> str:
        norm = NORMS[self.config.norm]
        if method is None:
            return engine.describe(norm, self.config.effort == "quick")
        if isinstance(method, Queried) and (queries := self.allowance(method)):
            method = method.limited_to(queries)
        return method.describe(norm)

    def success_in_words(self, names: Sequence[str]) -> str:
        wanted, sources = (some([repr(names[i]) for i in classes], 50) for classes in (self.wanted, self.sources))
        return {
            "untargeted": "untargeted: the deployed model gives any class but the true one",
            "targeted": f"targeted: the deployed model gives {wanted} to an image of another class",
            "confidence": f"confidence: the answer is wrong, or its probability is below {self.config.threshold:g}",
            "evasion": f"evasion: an image of {sources or 'any other class'} is accepted as {wanted}",
        }[self.config.success]


def is_auto(spec: object) -> bool:
    return isinstance(spec, str) and spec.lower() == AUTO


def make_threat(
    config: Config, model: Model, find_class: Callable[[int | str], int], settings: Mapping[str, Any] | None = None
) -> Threat:
    """`settings` belong to the one named attack."""
    named = [spec for spec in config.attacks if not is_auto(spec)]
    if any(isinstance(spec, str) and spec.lower().startswith(f"{AUTO}:") for spec in named):
        raise InputError("auto has no settings: choose how hard it works with --effort.")
    methods = _distinct([resolve(spec, **settings or {}) for spec in named])
    wanted = tuple(sorted({*map(find_class, config.benign if config.target is None else [config.target])}))
    sources = tuple(sorted({*map(find_class, config.malicious)}))
    if set(wanted) & set(sources):
        raise InputError("A class is named as both --benign and --malicious: leave it out of one.")
    if len(wanted) == model.class_count:
        raise InputError("Every class is named as --benign: leave out those that try to get through.")
    if model.access == "labels" and config.success == "confidence":
        raise InputError("Labels say nothing of confidence: choose another criterion, or give access to scores.")
    if not config.surrogate and any(isinstance(method, Transfer) for method in methods):
        raise InputError("transfer needs a model of the attacker's own: add --surrogate MODEL.")
    auto, surrogates = len(named) < len(config.attacks), Surrogates(config, model)
    threat = Threat(config, model, auto, methods, wanted, sources, surrogates, None)
    for method in methods:
        method.check(NORMS[config.norm], model)
    if config.queries or threat.restricted:
        own = sum(getattr(method, "queries", 0) for method in methods if "queries" in method.model_fields_set)
        return threat.within(config.queries or max(DEFAULT_QUERIES[config.effort], own))
    return threat


def _distinct(methods: Sequence[Method]) -> tuple[Method, ...]:
    """The same attack twice runs once. Two functions of one name, such as lambdas, are numbered."""
    kept: dict[str, Method] = {}
    for method in methods:
        if method.name not in kept:
            kept[method.name] = method
        elif method != kept[method.name]:
            renamed = method.model_copy(update={"title": f"{method.name} {len(kept) + 1}"})
            kept[renamed.name] = renamed
    return tuple(kept.values())
