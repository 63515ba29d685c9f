"""From what users type to kinds of bad photo."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from brinell.corruptions.catalogue import CORRUPTIONS, DEFAULT
from brinell.corruptions.custom import from_function
from brinell.corruptions.kind import Corruption, fixed, up_to
from brinell.corruptions.presets import PRESETS
from brinell.errors import InputError

Importer = Callable[[Path, str], Any]
"""Returns what a Python file defines under a name."""

_GROUPS = {"default": DEFAULT, "standard": tuple(PRESETS), "all": tuple(CORRUPTIONS)}
_ALIASES = {"blur": "gaussian_blur", "noise": "gaussian_noise", "perspective": "tilt", "elastic": "elastic_transform"}
_IN_A_FILE = re.compile(r"(.+\.py):(\w+)")
# A plus sign joins kinds, unless it is a number's sign or lies in the path of a file that exists.
_PLUS = re.compile(r"(?<!=)\+")


def choose_kinds(specs: Iterable[Any], importer: Importer) -> dict[str, Corruption]:
    """By the names that the results will have. A range replaces a kind's default; a second one gets a number."""
    chosen: dict[str, Corruption] = {}
    for given in specs or DEFAULT:
        for spec in _GROUPS.get(given.strip().lower(), [given]) if isinstance(given, str) else [given]:
            name, kind = find_kind(spec, importer)
            if name in chosen and kind is CORRUPTIONS.get(name):
                continue
            stem, number = name, 1
            while name in chosen and chosen[name] is not CORRUPTIONS.get(name):
                name = f"{stem} {(number := number + 1)}"
            chosen[name] = kind if number == 1 else replace(kind, title=f"{kind.title} {number}")
    return chosen


def find_kind(spec: Any, importer: Importer) -> tuple[str, Corruption]:
    """A name, a function, file.py:function, or a chain of these as a list or with plus signs."""
    links = list(spec) if isinstance(spec, list | tuple) else _links(spec) if isinstance(spec, str) else [spec]
    parts = tuple(_single(link, importer) for link in links or [""])
    if len(parts) == 1:
        return parts[0]
    title = ", then ".join(kind.title for _, kind in parts)
    code = " ".join(f"{kind.code}{kind.sweep(224)}" for _, kind in parts)
    sweep = fixed(0.1, 0.2, 0.4, 0.6, 0.8, 1)
    chain = Corruption(title, "share of each part's range", None, (0, 1), sweep, parts=parts, code=code)
    return "+".join(name for name, _ in parts), chain


def _links(spec: str) -> list[str]:
    in_file = _IN_A_FILE.match(spec)
    plus_in_path = in_file and "+" in in_file[1] and ".py:" not in in_file[1] and Path(in_file[1]).is_file()
    skipped = len(in_file[1]) if in_file and plus_in_path else 0
    first, *rest = _PLUS.split(spec[skipped:])
    return [spec[:skipped] + first, *rest]


def _single(spec: Any, importer: Importer) -> tuple[str, Corruption]:
    if not isinstance(spec, str):
        if not callable(spec):
            raise InputError(
                f"A corruption cannot be a {type(spec).__name__}: give a name, such as fog, or a function."
            )
        return _own(spec, getattr(getattr(spec, "func", spec), "__name__", type(spec).__name__).strip("<>"))
    text, ranged, end = spec.strip().partition(":to=")
    if match := _IN_A_FILE.fullmatch(text):
        name, kind = _own(importer(Path(match[1]), match[2]), match[2])
    else:
        name = _built_in(text)
        kind = CORRUPTIONS[name]
    return name, _ending_at(kind, end) if ranged else kind


def _own(function: Any, name: str) -> tuple[str, Corruption]:
    """A built-in name always means the built-in kind and its unit."""
    name = f"own_{name}" if name in CORRUPTIONS else name
    return name, from_function(function, name)


def _built_in(text: str) -> str:
    key = re.sub("[- ]", "_", text.lower())
    if (name := _ALIASES.get(key, key)) in CORRUPTIONS:
        return name
    close = difflib.get_close_matches(key, CORRUPTIONS, n=1)
    fix = f"did you mean {close[0]}?" if close else f"use file.py:function or one of {', '.join(CORRUPTIONS)}."
    raise InputError(f"There is no corruption {text!r}: {fix}")


def _ending_at(kind: Corruption, text: str) -> Corruption:
    try:
        end = float(text)
    except ValueError:
        end = 0
    if not end:
        raise InputError(f"The range of {kind.title} cannot end at {text!r}: give a number other than 0 after to=.")
    kind.at(end, 224)
    return replace(kind, sweep=up_to(end))
