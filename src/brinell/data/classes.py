"""Class names, and the match between a data set's labels and the model's outputs."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from brinell.data.class_list import read_class_list
from brinell.data.text import as_number
from brinell.errors import InputError, some

if TYPE_CHECKING:
    # It imports torch, which reading the costs of a stored run must not need.
    from brinell.data.source import Source


@dataclass(frozen=True)
class Labelling:
    labels: list[int]
    """The output index of every image of the source."""
    classes: tuple[str, ...]
    origin: str
    """How the labels were matched, in words."""


def names_a_file(given: Path) -> bool:
    """Else it is names with commas, which may be too long for a path."""
    return "," not in str(given) or os.path.lexists(given)


def read_classes(given: Path | Sequence[str], count: int, encoding: str = "utf-8") -> tuple[str, ...]:
    if isinstance(given, Path) and not names_a_file(given):
        given = str(given).split(",")
    names = read_class_list(given, count, encoding) if isinstance(given, Path) else [name.strip() for name in given]
    if len(names) == 1:
        names = [name.strip(' "') for name in re.split(r"[,;\t]", names[0])]
    if len(names := [name for name in names if name]) != count:
        raise InputError(
            f"--classes names {len(names):,} classes ({some([*map(repr, names)], 3)}) but the model has {count:,}: "
            "give one name per line, with no title."
        )
    return tuple(names)


def match_labels(source: "Source", count: int, names: Sequence[str] | None, ids: Sequence[str] | None) -> Labelling:
    """Names win over numbers, so that folders "0" to "11" follow a class list in any order."""
    assert source.labels is not None
    raw = source.labels
    distinct = sorted(set(raw))
    own = source.classes if source.classes and len(source.classes) == count else None
    classes = tuple(names or own or map(str, range(count)))
    numbers = {label: _number(label) for label in distinct}
    text = {label: _text(label, source.classes) for label in distinct}
    lookup = _Lookup(names or (), ids or ())
    by_name = {label: lookup.find(name) for label, name in text.items()}

    if all(len(found) == 1 for found in by_name.values()):
        return Labelling([by_name[label][0] for label in raw], classes, "matched to the classes by name")
    if None not in numbers.values():
        if outside := [label for label in distinct if numbers[label] not in range(count)]:
            raise InputError(
                f"{source.name} has labels that the model lacks ({some(outside)}): "
                f"number them 0 to {count - 1}, or name the classes with --classes FILE."
            )
        return Labelling([numbers[label] or 0 for label in raw], classes, "taken as output numbers")
    if names:
        unknown = [repr(label) for label in distinct if len(by_name[label]) != 1]
        raise InputError(
            f"{source.name} has labels that do not name exactly one class ({some(unknown)}): "
            f"use the model's names ({some(names, 4)}), or give your own with --classes FILE."
        )
    if any(number is not None for number in numbers.values()):
        odd = [repr(label) for label in distinct if numbers[label] is None]
        raise InputError(
            f"{source.name} mixes class numbers with other labels ({some(odd)}): "
            "correct those, or name the classes with --classes FILE."
        )
    return _in_sorted_order(source.name, [*map(str, raw)], count)


def _in_sorted_order(name: str, labels: list[str], count: int) -> Labelling:
    """Where there are too many labels, those that differ only in case and spacing are one."""
    distinct = sorted({*labels})
    meant = {label: _loose(label) if len(distinct) > count else label for label in distinct}
    order = {label: index for index, label in enumerate(sorted({*meant.values()}))}
    if len(order) != count:
        raise InputError(
            f"{name} has {len(order)} labels ({some([*order])}) and the model {count} unnamed outputs: "
            "list the classes in the model's order with --classes FILE."
        )
    origin = "taken in sorted order, as the model names no classes"
    return Labelling([order[meant[label]] for label in labels], tuple(order), origin)


def find_class(given: int | str, names: Sequence[str]) -> int:
    """A class as the user names it in an option. Names win over numbers."""
    found, number = _Lookup(names, ()).find(given) if isinstance(given, str) else [], _number(given)
    if len(found) == 1:
        return found[0]
    if number is not None and 0 <= number < len(names):
        return number
    raise InputError(
        f"{given!r} does not name exactly one class: use one of {some(names, 4)}, or a number up to {len(names) - 1}."
    )


def _number(label: int | str) -> int | None:
    number = as_number(str(label))
    return int(number) if number is not None and number.is_integer() else None


def _text(label: int | str, classes: Sequence[str] | None) -> str:
    if isinstance(label, str):
        return label
    return str(classes[label]) if classes and 0 <= label < len(classes) else ""


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


class _Lookup:
    """Finds a class by its exact name, else whatever the case and spacing, else by a synonym."""

    def __init__(self, names: Sequence[str], ids: Sequence[str]) -> None:
        self._exact, self._loose, self._synonyms = (defaultdict[str, list[int]](list) for _ in range(3))
        for index, name in enumerate(names):
            self._exact[name].append(index)
            self._loose[_loose(name)].append(index)
            # Some lists put a number or a WordNet id in front of each name.
            bare = re.sub(r"^n?\d+[\s.:)]+", "", name)
            for synonym in {*map(_loose, [*name.split(","), bare, *bare.split(",")]), *ids[index : index + 1]}:
                self._synonyms[synonym].append(index)

    def find(self, name: str) -> list[int]:
        return self._exact.get(name) or self._loose.get(_loose(name)) or self._synonyms.get(_loose(name), [])
