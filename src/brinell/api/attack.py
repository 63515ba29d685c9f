"""brinell.attack"""

import math
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from brinell.attacks.lineup import run_attacks
from brinell.attacks.named.catalogue import Method, built_in
from brinell.attacks.named.plugin import Plugin
from brinell.attacks.named.queried import Queried
from brinell.attacks.threat import AUTO, Threat, is_auto, make_threat
from brinell.config import Config, make_config
from brinell.config.fields import specs
from brinell.config.model import ModelOptions
from brinell.config.outsider import OutsiderOptions
from brinell.config.served import ServedOptions
from brinell.core.batch import as_images, as_labels, as_tensor, derive_seed, shards
from brinell.core.goal import check_classes
from brinell.data.classes import find_class, read_classes
from brinell.eps import ROUNDING, format_eps, parse_eps, tiny_eps_note, within
from brinell.errors import InputError, some
from brinell.findings import Finding, merged, rejected_text
from brinell.models.affordable import affordable
from brinell.models.isolation import isolated, seed_model
from brinell.models.load import load_network
from brinell.models.network import Network
from brinell.models.prepare import PROBE_IMAGES, prepare

_GOAL_OPTIONS = ("criterion", "target", "benign", "malicious")
_OPTIONS = (
    *("effort", *_GOAL_OPTIONS, "confidence", *OutsiderOptions.model_fields),
    # The images are attacked at the size that they have.
    *(name for name in ModelOptions.model_fields if name != "size"),
    *ServedOptions.model_fields,
)


@dataclass(frozen=True)
class AttackResult:
    adversarial: Tensor
    """Per image, the closest failure found; the clean image where there is none."""
    distance: Tensor
    """0 where the clean image is already wrong, inf where nothing was found."""
    prediction: Tensor
    """The class that the model gives `adversarial`; -1 where it returns NaN."""
    attacked: Tensor
    """Per image, whether it counts in a success rate: right when clean, and not itself of a wanted class."""
    norm: str
    eps: tuple[float, ...]
    """The radii that were searched."""
    passes: int
    """Forward and backward passes, one per image each, with every probe and confirmation."""
    by_attack: dict[str, Tensor]
    """The distances that each attack found alone."""
    findings: tuple[Finding, ...]
    """Signs of masked gradients or randomness, and what was done about each."""
    conclusive: bool
    """False where doubt remains, so that the result may be far too kind."""
    rejected: dict[str, int]
    """By plug-in, the points that were not counted because they lay outside eps or [0, 1]."""
    random_searched: int
    """Images that were left to random search, as no useful gradient could be had."""
    queries: Tensor | None
    """Per image, what black-box attacks asked, with the clean image. None where no attack ran under a query limit."""
    learned: bool
    """Whether a black-box search used what it had found on other images."""

    def robust(self, eps: float | str | None = None) -> Tensor:
        """Per image, whether it was right and survived. Without eps: at the largest one searched."""
        radius = self.eps[-1] if eps is None else parse_eps(eps, self.norm)
        close = partial(math.isclose, radius, rel_tol=ROUNDING, abs_tol=ROUNDING)
        searched = next(filter(close, (0, *self.eps)), None)
        if searched is None:
            known = some([format_eps(value) for value in self.eps], 10)
            raise InputError(f"eps {format_eps(radius)} was not searched: ask for one of {known}.")
        return torch.logical_not(within(self.distance, searched))

    def success_rate(self, eps: float | str | None = None) -> float | None:
        """The share of the attacked images that were broken; None if there were none."""
        broken = ~self.robust(eps)[self.attacked]
        return float(broken.double().mean()) if len(broken) else None


def attack(
    model: Any,
    images: Any,
    labels: Any,
    eps: Any,
    *,
    norm: str = "linf",
    method: Any = AUTO,
    seed: int = 0,
    **options: Any,
) -> AttackResult:
    """Search for each image's closest failure within `eps`, which is one radius or a list.

    `model` maps NCHW images in [0, 1] to scores, or is a name that the command line takes.
    `method` is "auto", a named attack, a function, or a list of these.
    `options` are effort; criterion, target (a class, or one per image), benign, malicious and confidence;
    access ("scores" or "labels"), queries (the most for one image, over all radii) and surrogate (one or a list);
    those that describe a model or its URL, such as weights, classes, mean and std; and a named attack's settings.
    """
    images = as_images(images)
    labels = as_labels(labels, len(images))
    targets = _target_per_image(options.get("target"), len(images))
    given = {"eps": [eps] if eps is None else eps, "norm": norm, "seed": seed, "attacks": method}
    config, settings = _configure(given, options | ({} if targets is None else {"target": 0}))
    network = load_network(model, config, images.device)
    with isolated(network) as modules:
        seed_model(network.device, derive_seed(seed))
        prepared = prepare(network, modules, images[:PROBE_IMAGES], config)
        count = prepared.model.class_count
        check_classes(labels, count)
        if targets is not None:
            check_classes(targets, count, "targets")
        lookup = partial(find_class, names=_class_names(config, network, count))
        threat = make_threat(config, prepared.model, lookup, settings)
        _refuse_shared_names(threat, options)
        result = _attack(_fit_limit(threat, network, len(images)), images, labels, targets)
    for remark in _remarks(result):
        warnings.warn(remark, stacklevel=2)
    return result


def _target_per_image(target: Any, count: int) -> Tensor | None:
    if target is None or isinstance(target, int | str):
        return None
    targets = as_tensor(target)
    return as_labels(targets.expand(count) if targets.ndim == 0 else targets, count, "targets")


def _configure(given: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[Config, dict[str, Any]]:
    """Options that are not Brinell's are the settings of the named attack."""
    ours = {name: value for name, value in options.items() if name in _OPTIONS}
    settings = {name: value for name, value in options.items() if name not in ours}
    white_box = ours.get("access") in (None, "white-box")
    if white_box and ours.get("queries") is not None and _has_own_queries(given["attacks"]):
        settings["queries"] = ours.pop("queries")
    if ours.get("confidence") is not None and not any(ours.get(name) is not None for name in _GOAL_OPTIONS):
        ours["criterion"] = "confidence"
    config = make_config({**given, **ours})
    if config.confidence and config.success != "confidence":
        raise InputError(f"confidence= has no meaning for the {config.success} criterion: leave one of them out.")
    if settings and all(map(is_auto, config.attacks)):
        raise InputError(f"attack has no option {min(settings)!r}: it takes {', '.join(_OPTIONS)}.")
    if settings and len(config.attacks) > 1:
        raise InputError(f"With several attacks, put {min(settings)!r} in the name of one, as in 'pgd:steps=50'.")
    return config, settings


def _has_own_queries(method: Any) -> bool:
    """For one attack that is no outsider's, such as autoattack or a plug-in, `queries` is a setting of its own."""
    named = specs(method)
    return len(named) == 1 and not is_auto(named[0]) and not issubclass(built_in(named[0]) or Method, Queried)


def _class_names(config: Config, network: Network, count: int) -> tuple[str, ...]:
    if config.classes:
        return read_classes(config.classes, count, config.encoding)
    return tuple(network.classes if network.classes and len(network.classes) == count else map(str, range(count)))


def _refuse_shared_names(threat: Threat, options: Collection[str]) -> None:
    """A plug-in's `std` would otherwise become the model's."""
    for method in threat.methods:
        if isinstance(method, Plugin) and (shared := method.unset.intersection(options)):
            raise InputError(
                f"{min(shared)}= is both an option of attack and a parameter of {method.title}: "
                "set the plug-in's own with functools.partial."
            )


def _fit_limit(threat: Threat, network: Network, count: int) -> Threat:
    """The set-up's probes were queries too. The images share their cost, as far as that leaves most of the limit."""
    config, queries = threat.config, threat.queries
    if (config.queries or config.surrogate) and not any(isinstance(each, Queried) for each in threat.turns().values()):
        raise InputError('queries= and surrogate= serve black-box attacks: add access="scores" or access="labels".')
    if not (threat.restricted and queries):
        return threat
    if network.service and not config.queries:
        return replace(threat, queries=max(affordable(network.service, queries, count, 0), threat.least_queries))
    share = -(-threat.model.passes // count)
    return replace(threat, queries=queries - share) if queries >= 2 * (share + threat.least_queries) else threat


def _attack(threat: Threat, images: Tensor, labels: Tensor, targets: Tensor | None) -> AttackResult:
    config, device, home = threat.config, threat.model.device, images.device
    adversarial, columns, outcomes = torch.empty_like(images), [], []
    for shard, rows in enumerate(shards(len(images), images[0].numel())):
        part = slice(rows.start, rows.stop)
        goal = threat.goal(labels[part].to(device, copy=True), None if targets is None else targets[part].to(device))
        seed = derive_seed(config.seed, "adversarial", shard)
        search = threat.search(images[part].to(device, copy=True), goal, seed)
        outcomes.append(run_attacks(threat, search))
        adversarial[part] = search.adversarial
        columns.append((search.distance, search.prediction, search.attacked))
    distance, prediction, attacked = (torch.cat(column).to(home) for column in zip(*columns, strict=True))
    findings = tuple(merged(finding for outcome in outcomes for finding in outcome.findings))
    spendings = [outcome.spending for outcome in outcomes if outcome.spending]
    return AttackResult(
        adversarial,
        distance,
        prediction,
        attacked,
        config.norm,
        config.eps,
        threat.model.passes,
        {name: torch.cat([outcome.distances[name] for outcome in outcomes]).to(home) for name in threat.turns()},
        findings,
        conclusive=not any(finding.doubt for finding in findings),
        rejected=dict(sum((Counter(outcome.rejected) for outcome in outcomes), Counter[str]())),
        random_searched=sum(outcome.random_searched for outcome in outcomes),
        queries=torch.cat([spending.queries for spending in spendings]).to(home) if spendings else None,
        learned=any(spending.learned for spending in spendings),
    )


def _remarks(result: AttackResult) -> list[str]:
    """What a caller who reads only the distances would otherwise miss."""
    remarks = [tiny_eps_note(result.eps, result.norm), *(str(finding) for finding in result.findings if finding.doubt)]
    remarks += [rejected_text(name, count) for name, count in result.rejected.items()]
    return [remark for remark in remarks if remark]
