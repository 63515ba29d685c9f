"""Text files that people type or save from a spreadsheet."""

import codecs
import csv
import io
from collections.abc import Iterator
from pathlib import Path

from brinell.errors import InputError, first_line

Row = tuple[int, list[str]]
"""A line number, and the cells of that line."""

SEPARATORS = ",;\t|"
_MOST_BYTES = 256 * 2**20


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise InputError(f"{file} is larger than {_MOST_BYTES >> 20} MB: split it.")
        with file.open("rb") as start:
            # Excel's "Unicode text" is UTF-16.
            wide = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        return file.read_text(encoding="utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8 text: save it as UTF-8 ("CSV UTF-8" in Excel).') from None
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
