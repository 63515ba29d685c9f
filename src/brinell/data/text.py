"""Text files that people type or save from a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from brinell.errors import InputError, first_line

Row = tuple[int, list[str]]
"""A line number, and the cells of that line."""

SEPARATORS = ",;\t|"
_MOST_BYTES = 256 * 2**20


def read_text(file: Path, encoding: str) -> str:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise InputError(f"{file} is larger than {_MOST_BYTES >> 20} MB: split it.")
        if "\0" in (text := file.read_text(encoding=encoding)):
            raise UnicodeError
        return text.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
    except UnicodeError:
        raise InputError(
            f"{file} is not {encoding} text: name its encoding, such as --encoding cp1252 for Excel's CSV or "
            '--encoding utf-16 for its "Unicode text", or save it as UTF-8.'
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {file} ({error.strerror}): check the path.") from None


def table_rows(text: str, separator: str, file: Path) -> Iterator[Row]:
    """The rows that are not empty, without stray spaces."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise InputError(f"{file} is not a valid table ({first_line(error)}): check its quotes.") from None


def refuse_open_quote(rows: list[Row], separator: str, is_row: Callable[[list[str]], bool], file: Path) -> None:
    """A stray quote makes the rows after it part of one cell, and they would be lost without a word."""
    for first, *later in (cell.split("\n") for _, cells in rows for cell in cells if "\n" in cell):
        if any(is_row([part.strip() for part in line.split(separator)]) for line in later):
            raise InputError(f"{file} has a quote before {first[:60]!r} that its row does not close: remove it.")


def as_number(cell: str) -> float | None:
    """Also as a spreadsheet writes it: 7.0, 7,0 or 7.00E+00."""
    return float(cell.replace(",", ".")) if re.fullmatch(r"[-+]?\d+([.,]\d+)?([Ee][-+]\d+)?", cell) else None
