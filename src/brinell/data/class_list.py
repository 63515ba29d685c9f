"""A file of class names: one a line, alone or beside its number."""

import re
from pathlib import Path

from brinell.data.text import SEPARATORS, as_number, read_text, table_rows
from brinell.errors import InputError

_HEADING = re.compile(r"((class|label|category)[ _-]?)?names?|class(es)?|labels?|category|categories", re.IGNORECASE)


def read_class_list(file: Path, count: int, encoding: str) -> list[str]:
    """In the order of the model's outputs. `count` tells a title or a header from the names."""
    if file.suffix.lower() in (".json", ".yaml", ".yml", ".xlsx", ".xls"):
        raise InputError(f"Cannot read class names from {file.suffix} files: save them as text, one name per line.")
    text = read_text(file, encoding)
    for separator in SEPARATORS:
        rows = [[cell for cell in cells if cell] for _, cells in table_rows(text, separator, file)]
        if names := _numbered(rows, count):
            return names
    # A name may hold commas, so lines are not split. A spreadsheet pads them with separators, and quotes some.
    lines = [_unquoted(line.strip(SEPARATORS + " ").strip()) for line in text.splitlines()]
    names = [name for name in lines if name]
    return names[-count:] if len(names) > count and _HEADING.fullmatch(names[-count - 1]) else names


def _numbered(rows: list[list[str]], count: int) -> list[str] | None:
    """The names, if the table ends in a row for each class with its number, counted from 0 or from 1."""
    body = rows[-count:]
    if any(len(cells) < 2 for cells in body):
        return None
    for column in (0, -1):
        named = {as_number(cells[column]): ", ".join(cells[:-1] if column else cells[1:]) for cells in body}
        for numbers in (range(count), range(1, count + 1)):
            if named.keys() == {*numbers} and not _continues(rows[:-count], column):
                return [named[number] for number in numbers]
    return None


def _continues(above: list[list[str]], column: int) -> bool:
    return any(len(cells) > 1 and as_number(cells[column]) is not None for cells in above[-1:])


def _unquoted(line: str) -> str:
    return line[1:-1].replace('""', '"').strip() if re.fullmatch(r'"([^"]|"")*"', line) else line
