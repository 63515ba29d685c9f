"""How many classes a list names, where no model says how many to expect."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from brinell.data.classes import names_a_file, read_classes
from brinell.data.text import SEPARATORS, read_text
from brinell.errors import InputError

_MOST_HEADING_LINES = 3


def all_classes(given: Path | Sequence[str], encoding: str) -> tuple[str, ...]:
    """The shortest reading that `read_classes` accepts, since a longer one would take a heading for a class."""
    if isinstance(given, Path):
        lines = read_text(given, encoding).splitlines() if names_a_file(given) else [str(given)]
    else:
        lines = [*given]
    lines = [line for line in lines if line.strip(SEPARATORS + " ")]
    most = len(lines) if len(lines) != 1 else 1 + sum(map(lines[0].count, SEPARATORS))
    for count in range(max(most - _MOST_HEADING_LINES, 2), most + 1):
        with suppress(InputError):
            return read_classes(given, count, encoding)
    raise InputError("--classes does not name two or more classes: give one name per line.")
