"""Pair two runs' figures image by image, and test what changed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brinell.analysis.comparison import paired
from brinell.analysis.comparison.layout import Change, Direction, Flip, Flips, Group, Pair, Reach
from brinell.analysis.comparison.matching import image_keys, line_up, refusing_mismatch
from brinell.analysis.comparison.readings import Reading, readings
from brinell.analysis.comparison.strength import shortfalls
from brinell.store.run import Array, Run
from brinell.store.version import Version

_SIZES = (0.01, 0.02, 0.04, 0.08, 0.16)
_SEARCHED: tuple[Group, ...] = ("attack", "black-box", "severe")


@dataclass(frozen=True)
class _Join:
    """One set's positions in each run, in a common order."""

    old: Array
    new: Array
    units: Array
    """A number for each image. Copies share it: they move together, and are no further evidence."""


@dataclass(frozen=True)
class _Figure:
    old: Reading
    new: Reading
    join: _Join
    """Only the images that count in both runs, so that a success rate has one denominator."""
    known: _Join
    run: Run
    shifted: bool

    @property
    def title(self) -> str:
        return f"Shifted set: {self.new.title}" if self.shifted else self.new.title

    @property
    def family(self) -> tuple[object, ...]:
        return self.shifted, self.new.group, self.new.group == "natural" and self.new.leading

    @cached_property
    def changes(self) -> Array:
        return np.subtract(self.new.values[self.join.new], self.old.values[self.join.old], dtype=float)

    @property
    def harm(self) -> Array:
        return self.changes if self.new.is_failure else -self.changes

    def noise(self, units: int) -> Array:
        """By unit, what the test images add to an AUROC's uncertainty (DeLong). It sums to nothing."""
        if self.old.on_known is None or self.new.on_known is None:
            return np.zeros(units)
        changes = self.new.on_known[self.known.new] - self.old.on_known[self.known.old]
        return np.bincount(self.known.units, (changes - changes.mean()) * len(self.changes) / len(changes), units)


def compare_pair(old: Version, new: Version, *, pairs: int = 1, most_flips: int | None = None) -> Pair:
    """`pairs` is how many such comparisons share the error rate."""
    units: dict[bytes, int] = {}
    with refusing_mismatch(old.name, new.name):
        figures = [*_figures(old.run, new.run, units, shifted=False)]
    if old.shifted and new.shifted:
        with refusing_mismatch(f"the shifted set of {old.name}", f"that of {new.name}"):
            figures += _figures(old.shifted, new.shifted, units, shifted=True)
    noises = [figure.noise(len(units)) for figure in figures]
    moves = [np.bincount(f.join.units, f.changes, len(units)) + noise for f, noise in zip(figures, noises, strict=True)]
    sizes = Counter(figure.family for figure in figures)
    p_values = paired.corrected_p_values(np.stack(moves, 1), np.array([sizes[f.family] for f in figures])) * pairs

    lacking = shortfalls(new.run.header, old.run.header)
    weaker = not new.conclusive or any(each.group in ("attack", "black-box") for each in lacking)
    changes = [_change(*row, weaker) for row in zip(figures, p_values.clip(max=1).tolist(), noises, strict=True)]
    return Pair(
        old=old.name,
        new=new.name,
        images=new.run.header.data.images,
        changes=changes,
        flips=[_flips(figure, most_flips) for figure in _worth_listing(figures, changes)],
        reach=[_reach(f, pairs * len(sizes) * sizes[f.family]) for f in figures if _is_headline(f)],
        shortfalls=lacking,
        notes=[*_notes(old, new)],
    )


def _figures(old: Run, new: Run, units: dict[bytes, int], *, shifted: bool) -> Iterator[_Figure]:
    old = line_up(old, new)
    joins = {name: _join(old, new, name, units) for name in ["", *sorted(new.ood.keys() & old.ood.keys())]}
    before, after = (readings(run, aimed=_aimed_alike(old, new)) for run in (old, new))
    for key, reading in after.items():
        if key in before:
            join = joins[reading.dataset]
            counts = ~np.isnan(before[key].values[join.old]) & ~np.isnan(reading.values[join.new])
            if counts.any():
                shared = _Join(join.old[counts], join.new[counts], join.units[counts])
                yield _Figure(before[key], reading, shared, joins[""], new, shifted)


def _aimed_alike(old: Run, new: Run) -> bool:
    return old.header.severe_targets == new.header.severe_targets


def _join(old: Run, new: Run, dataset: str, units: dict[bytes, int]) -> _Join:
    old_keys, new_keys = (image_keys(run, dataset, new.header) for run in (old, new))
    old_order, new_order = (sorted(range(len(keys)), key=keys.__getitem__) for keys in (old_keys, new_keys))
    numbers = [units.setdefault(new_keys[position][0], len(units)) for position in new_order]
    return _Join(np.array(old_order), np.array(new_order), np.array(numbers))


def _change(figure: _Figure, p_value: float, noise: Array, weaker: bool) -> Change:
    old, new, join, harm = figure.old, figure.new, figure.join, figure.harm
    direction: Direction = "none"
    if p_value <= paired.SIGNIFICANCE:
        direction = "worse" if harm.sum() > 0 else "unclear" if weaker and new.group in _SEARCHED else "better"
    return Change(
        figure=figure.title,
        group=new.group,
        shifted=figure.shifted,
        leading=new.leading,
        images=len(harm),
        old=_mean(old.values[join.old]),
        new=_mean(new.values[join.new]),
        old_alone=_mean(old.values),
        new_alone=_mean(new.values),
        change=figure.changes.mean(),
        interval=paired.change_interval(figure.changes, join.units, float(noise @ noise)),
        worse=int((harm > 0).sum()),
        better=int((harm < 0).sum()),
        p_value=p_value,
        direction=direction,
    )


def _mean(values: Array) -> float:
    """Sorted first, so that the order of the images does not change the last digit."""
    return float(np.sort(values[~np.isnan(values)]).mean())


def _worth_listing(figures: list[_Figure], changes: list[Change]) -> list[_Figure]:
    moved = [(f, c) for f, c in zip(figures, changes, strict=True) if f.new.describe and c.worse + c.better]
    ranked = sorted(moved, key=lambda entry: abs(entry[1].change))
    worst = {(change.shifted, change.group): change.figure for _, change in ranked if change.direction == "worse"}
    return [figure for figure, change in moved if change.leading or change.figure in worst.values()]


def _flips(figure: _Figure, most: int | None) -> Flips:
    run, dataset, before, after = figure.run, figure.new.dataset, figure.old.describe, figure.new.describe
    assert before
    assert after

    def listed(flipped: Array) -> list[Flip]:
        places = sorted(zip(figure.join.new[flipped].tolist(), figure.join.old[flipped].tolist(), strict=True))
        return [
            Flip(
                image=(run.ood[dataset] if dataset else run.clean).names[now],
                label=None if dataset else run.class_name(run.clean.labels[now]),
                old=before(then),
                new=after(now),
            )
            for now, then in places[:most]
        ]

    return Flips(figure=figure.title, worse=listed(figure.harm > 0), better=listed(figure.harm < 0))


def _is_headline(figure: _Figure) -> bool:
    new = figure.new
    return new.leading and not figure.shifted and (new.group == "clean" or (new.group == "attack" and new.is_failure))


def _reach(figure: _Figure, tests: int) -> Reach:
    harm, counted = figure.harm, len(figure.harm) / len(figure.known.units)
    churn, distinct = 2 * min((harm > 0).mean(), (harm < 0).mean()), len(np.unique(figure.join.units))
    steps = (step / 200 for step in range(1, 201))
    return Reach(
        figure=figure.title,
        visible=next((size for size in steps if paired.images_needed(size, churn, tests) <= distinct), None),
        images_needed={size: _rounded_up(paired.images_needed(size, churn, tests) / counted) for size in _SIZES},
    )


def _rounded_up(count: float) -> int:
    """To two digits."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return int(-(-count // step) * step)


def _notes(old: Version, new: Version) -> Iterator[str]:
    before, after = old.run.header, new.run.header
    yield from (f"{version.name} is inconclusive: see its report." for version in (old, new) if not version.conclusive)
    for lack in shortfalls(before, after):
        searched = before.attack and lack.group in ("attack", "black-box")
        effect = ", so a worsening there may come from the search alone" if searched else ""
        # The old run's errors are graded by the new run's costs.
        if lack.group != "severe":
            yield f"{old.name} tested less: {lack.reason}{effect}."
    if after.costs and before.attack and after.attack and not _aimed_alike(old.run, new.run):
        yield "The runs searched for different severe errors, so only those at each image's closest failure count."
    if before.seed != after.seed and after.outsiders.keys() & before.outsiders.keys() - {after.access}:
        yield "Each seed draws its own sample for black-box attack, and only the images in both samples are compared."
    if before.model.input != after.model.input:
        yield "The models take images of different shapes, so eps and the strengths do not mean quite the same in both."
