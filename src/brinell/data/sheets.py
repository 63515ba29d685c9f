"""The cells of a small table, from a text file or an Excel workbook."""

import itertools
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from brinell.data.text import SEPARATORS, Row, read_text, refuse_open_quote, table_rows
from brinell.errors import InputError, first_line, some

MOST_MEGABYTES, MOST_CELLS = 20, 2_000_000
TOP_ROWS = 20
"""How far down a table may start."""

_MOST_UNPACKED_BYTES = 128 * 2**20
_TOO_LARGE = f"is over the limit of {MOST_MEGABYTES} MB or {MOST_CELLS:,} cells: list only the rows that matter."


def read_sheet(file: Path, fit: Callable[[list[Row]], int], sheet: str, encoding: str) -> list[Row]:
    """`fit` counts the expected cells in the top rows. It picks the separator, or a sheet if none is `sheet`."""
    if file.is_file() and file.stat().st_size > MOST_MEGABYTES * 2**20:
        raise InputError(f"{file} {_TOO_LARGE}")
    if file.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"Cannot read {file.suffix} files such as {file}: save it as .xlsx or CSV.")
    if file.is_file() and (file.suffix.lower() in (".xlsx", ".xlsm") or zipfile.is_zipfile(file)):
        return _one_sheet(_workbook(file), fit, sheet, file)
    text = read_text(file, encoding)
    separator = max(SEPARATORS, key=lambda mark: fit([*itertools.islice(table_rows(text, mark, file), TOP_ROWS)]))
    rows = [*_limited(table_rows(text, separator, file), file)]
    refuse_open_quote(rows, separator, lambda cells: fit([(0, cells)]) > 1, file)
    return rows


def _limited(rows: Iterable[Row], file: Path) -> Iterator[Row]:
    seen = 0
    for line, cells in rows:
        seen += len(cells) or 1
        if seen > MOST_CELLS:
            raise InputError(f"{file} {_TOO_LARGE}")
        if any(cells):
            yield line, cells


def _workbook(file: Path) -> dict[str, list[Row]]:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED_BYTES:
                raise InputError(f"{file} {_TOO_LARGE}")
        # The warnings are about styles and other features that a reader does not need.
        with warnings.catch_warnings(action="ignore"):
            return _visible_sheets(file)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read {file} as a workbook ({first_line(error)}): save it again as .xlsx, with no password."
        ) from None


def _visible_sheets(file: Path) -> dict[str, list[Row]]:
    """A formula that was never calculated shows as its text, so that it is not taken for a blank."""
    from openpyxl import load_workbook  # noqa: PLC0415 - slow to import, and seldom needed

    sheets = {}
    with (
        file.open("rb") as content,
        closing(load_workbook(content, read_only=True, data_only=True)) as calculated,
        closing(load_workbook(content, read_only=True)) as typed,
    ):
        for values, formulas in zip(calculated.worksheets, typed.worksheets, strict=True):
            if values.sheet_state == "visible":
                # Some programs store a wrong size.
                values.reset_dimensions()
                formulas.reset_dimensions()
                rows = (list(map(_text, *pair)) for pair in zip(values.values, formulas.values, strict=True))
                sheets[values.title] = [*_limited(enumerate(rows, 1), file)]
    return sheets


def _text(value: object, formula: object) -> str:
    return next((str(cell).strip() for cell in (value, formula) if cell is not None), "")


def _one_sheet(sheets: dict[str, list[Row]], fit: Callable[[list[Row]], int], wanted: str, file: Path) -> list[Row]:
    named = [title for title in sheets if title.strip().lower() == wanted]
    titles = named or [title for title, rows in sheets.items() if fit(rows[:TOP_ROWS]) > 1]
    if len(titles) > 1:
        raise InputError(f"{file} has several sheets that could be meant ({some(titles)}): name one {wanted!r}.")
    return sheets[titles[0]] if titles else max(sheets.values(), key=len, default=[])
