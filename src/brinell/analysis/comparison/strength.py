"""Whether one run looked as hard for failures as another."""

from collections.abc import Iterator
from typing import get_args

from brinell.analysis.comparison.layout import Group, Shortfall
from brinell.config.outsider import Access
from brinell.config.tests import Effort
from brinell.errors import some
from brinell.store.records import AttackRecord, Header

_EFFORTS, _ACCESSES = get_args(Effort), get_args(Access)


def shortfalls(run: Header, other: Header) -> list[Shortfall]:
    """The ways in which `run` tested less than `other`."""
    left_out: list[tuple[Group, str, object, object]] = [
        ("attack", "attacks", run.attack, other.attack),
        ("natural", "bad photos", run.natural, other.natural),
        ("natural", "the benchmark's severities", run.severities, other.severities),
        ("ood", "unknown inputs", run.ood, other.ood),
        ("certified", "the certificates", run.certify, other.certify),
        ("severe", "the costs", run.costs, other.costs),
        ("clean", "the shifted set", run.shifted, other.shifted),
    ]
    found = [(group, f"it left out {title}") for group, title, ours, theirs in left_out if theirs and not ours]
    if run.ood and other.ood and run.access == "labels" != other.access:
        found.append(("ood", "its labels showed no confidence on unknown inputs"))
    if run.certify and other.certify and (run.certify.smoothing != other.certify.smoothing):
        found.append(("certified", "its certificates had another method or other settings"))
    if run.attack and other.attack:
        found += [
            ("attack", reason) for reason in _weaker_attack(run.attack, other.attack, run.queries == other.queries)
        ]
        found += _less_access(run, other)
        if run.costs and other.severe_targets and not run.severe_targets:
            found.append(("severe", "it did not search for severe errors"))
    return [Shortfall(group=group, reason=reason) for group, reason in found]


def _less_access(ours: Header, theirs: Header) -> Iterator[tuple[Group, str]]:
    if _ACCESSES.index(ours.access) > _ACCESSES.index(theirs.access):
        yield "attack", f"its access was {ours.access}, not {theirs.access}"
        return
    if theirs.access == "white-box" and theirs.model.has_gradients and not ours.model.has_gradients:
        yield "attack", "its attacks had no gradients"
    for access, queries in theirs.outsiders.items():
        main, allowed = access == theirs.access, ours.outsiders.get(access, 0)
        if allowed < queries and (ours.access == access or not main):
            reason = f"its attack with {access} had {allowed:,} queries per image, not {queries:,}"
            yield "attack" if main else "black-box", reason if allowed else f"it left out the attack with {access}"
    known = {surrogate.sha256 for surrogate in ours.surrogates}
    if missing := [surrogate.name for surrogate in theirs.surrogates if surrogate.sha256 not in known]:
        yield "black-box" if ours.access == "white-box" else "attack", f"it lacked the surrogate {some(missing)}"


def _weaker_attack(ours: AttackRecord, theirs: AttackRecord, same_queries: bool) -> Iterator[str]:
    if _EFFORTS.index(ours.effort) < _EFFORTS.index(theirs.effort):
        yield f"its effort was {ours.effort}, not {theirs.effort}"
    if ours.version < theirs.version:
        yield f"its engine was version {ours.version}, not {theirs.version}"
    # The engine outdoes any single step. Of other attacks, any may find what the rest miss.
    covered = {*ours.names, *(theirs.single_step if "auto" in ours.names else ())}
    if missing := [name for name in theirs.names if name not in covered]:
        yield f"its attacks did not include {some(missing)}"
    elif (
        same_queries and ours.method == theirs.method and "auto" not in ours.names and ours.settings != theirs.settings
    ):
        yield "its attacks had other code or settings"
