"""Line up an old run with a new one, or name what keeps them apart."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from brinell.eps import SCALES, format_eps
from brinell.errors import InputError, some
from brinell.store.answers import Answers
from brinell.store.records import AttackRecord, Header
from brinell.store.risk_records import ANY
from brinell.store.run import Run


class MismatchError(Exception):
    """What two runs differ in."""


@contextmanager
def refusing_mismatch(old: str, new: str) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        raise InputError(
            f"Cannot compare {old} with {new}, as they differ in {error}: evaluate both with the same data and tests."
        ) from None


def class_map(old: Header, new: Header) -> list[int]:
    """Each old class's number in the new run. Classes without names are matched by number."""
    count = len(old.classes)
    if count != len(new.classes):
        raise MismatchError(f"their number of classes ({count:,} and {len(new.classes):,})")
    numbers = {name: number for number, name in enumerate(new.classes)}
    if len(numbers) == count and numbers.keys() == set(old.classes):
        return [numbers[name] for name in old.classes]
    if old.classes == new.classes or tuple(map(str, range(count))) in (old.classes, new.classes):
        return [*range(count)]
    before, after = next(pair for pair in zip(old.classes, new.classes, strict=True) if pair[0] != pair[1])
    raise MismatchError(f"their classes ({before!r} and {after!r})")


def check_settings(old: Header, new: Header) -> None:
    """Everything that the headers can tell. A whole test that one run left out is no mismatch."""
    if found := [*_set_differences(old, new), *_threat_differences(old, new), *_sweep_differences(old, new)]:
        raise MismatchError(" and ".join(found))


def _set_differences(old: Header, new: Header) -> Iterator[str]:
    if old.data.images != new.data.images:
        yield f"their number of images ({old.data.images:,} and {new.data.images:,})"
    elif old.ood and new.ood:
        sizes = [sorted(data.images for data in header.ood.values()) for header in (old, new)]
        if sizes[0] != sizes[1] or old.ood_generated != new.ood_generated:
            sets = [some([f"{data.images:,} from {name}" for name, data in h.ood.items()], 4) for h in (old, new)]
            yield f"their unknown images ({sets[0]} against {sets[1]})"


def _threat_differences(old: Header, new: Header) -> Iterator[str]:
    numbers, before, after = class_map(old, new), old.attack, new.attack
    if before is None or after is None:
        return
    if before.norm != after.norm:
        yield f"their norm ({SCALES[before.norm].title} and {SCALES[after.norm].title})"
    elif (radii := _radii(before)) != _radii(after):
        yield f"their eps ({radii} against {_radii(after)})"
    aims = tuple(tuple(sorted(numbers[index] for index in classes)) for classes in before.classes)
    other_threshold = before.criterion == "confidence" and before.confidence != after.confidence
    if (before.criterion, aims) != (after.criterion, after.classes) or other_threshold:
        yield f"their criterion of success ({before.success}; against {after.success})"


def _radii(attack: AttackRecord) -> str:
    return ",".join(map(format_eps, attack.eps))


def _sweep_differences(old: Header, new: Header) -> Iterator[str]:
    if not (old.natural and new.natural):
        return
    sweeps = [{kind: (sweep.strengths, sweep.code) for kind, sweep in h.natural.items()} for h in (old, new)]
    if kinds := [kind for kind in sweeps[0] | sweeps[1] if sweeps[0].get(kind) != sweeps[1].get(kind)]:
        yield f"their sweeps of bad photos ({some(kinds)})"
    elif old.natural_version != new.natural_version:
        yield f"their version of the sweeps of bad photos ({old.natural_version} and {new.natural_version})"


def check_images(old: Run, new: Header, digests: Sequence[bytes], labels: Sequence[int]) -> None:
    """The same test images with the same labels, in any order."""
    names = dict(zip(old.clean.digests, old.clean.names, strict=True))
    if lost := Counter(old.clean.digests) - Counter(digests):
        example = names[next(iter(lost))]
        raise MismatchError(
            f"their images ({lost.total():,} of the older run's are not in the newer, such as {example})"
        )
    before = Counter(zip(old.clean.digests, _new_labels(old, new), strict=True))
    if changed := before - Counter(zip(digests, labels, strict=True)):
        example = names[next(iter(changed))[0]]
        raise MismatchError(f"their labels or class order (on {changed.total():,} images, such as {example})")


def match_unknown_sets(old: Run, digests: Mapping[str, Sequence[bytes]]) -> dict[str, Answers]:
    """The old run's unknown sets under the new run's names. Generated ones are drawn anew for each seed."""
    if old.header.ood_generated or not old.ood:
        return old.ood
    by_content = {tuple(sorted(answers.digests)): answers for answers in old.ood.values()}
    found = {name: by_content.get(tuple(sorted(each))) for name, each in digests.items()}
    if other := [name for name, answers in found.items() if answers is None]:
        raise MismatchError(f"their unknown images ({some(other)})")
    return {name: answers for name, answers in found.items() if answers}


def line_up(old: Run, new: Run) -> Run:
    """The old run, to be judged by the new run's costs and confidence threshold."""
    check_settings(old.header, new.header)
    check_images(old, new.header, new.clean.digests, new.clean.labels.tolist())
    unknown = match_unknown_sets(old, {name: answers.digests for name, answers in new.ood.items()})
    if costs := new.header.costs:
        back = {ANY: ANY} | {number: index for index, number in enumerate(class_map(old.header, new.header))}
        listed = {
            back[label]: {back[read]: grade for read, grade in row.items()} for label, row in costs.listed.items()
        }
        costs = costs.model_copy(update={"listed": listed})
    header = old.header.model_copy(update={"costs": costs, "confidence": new.header.confidence})
    return dataclasses.replace(old, header=header, ood=unknown)


def image_keys(run: Run, dataset: str, newer: Header) -> list[tuple[bytes, int]]:
    """Sorted, these put the images of two lined-up runs in one order. Copies share their first part."""
    if not dataset:
        return [*zip(run.clean.digests, _new_labels(run, newer), strict=True)]
    digests = run.ood[dataset].digests
    if run.header.ood_generated:
        return [(f"{dataset} {position}".encode(), 0) for position in range(len(digests))]
    return [(digest, 0) for digest in digests]


def _new_labels(run: Run, newer: Header) -> list[int]:
    numbers = class_map(run.header, newer)
    return [numbers[label] for label in run.clean.labels.tolist()]
