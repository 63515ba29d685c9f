"""A CSV or TSV of file and label."""

import itertools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from brinell.data.pictures import is_image_name, read_files
from brinell.data.source import Source
from brinell.data.text import SEPARATORS, Row, read_text, refuse_open_quote, table_rows
from brinell.errors import InputError, printable, some

_FILE_HEADINGS = {"file", "filename", "filepath", "path", "image", "imagepath", "imagefile", "img", "imgpath"}
_LABEL_HEADINGS = {"label", "labels", "class", "classname", "classid", "category", "target", "truelabel"}
_ROWS_TO_FIRST_IMAGE = 50


def open_manifest(manifest: Path, labelled: bool, encoding: str) -> Source:
    header, rows = _table(read_text(manifest, encoding), manifest)
    file_column = _file_column(header, rows, manifest)
    files = _as_on_disk([name.replace("\\", "/") for name in _column(rows, file_column, "file", manifest)], manifest)
    labels = _column(rows, _label_column(header, rows, file_column, manifest), "label", manifest) if labelled else None
    repeated = [name for name, count in Counter(files).items() if count > 1]
    return Source(
        printable(str(manifest)),
        len(files),
        lambda indices: read_files([manifest.parent / files[index] for index in indices]),
        labels,
        files=files,
        notes=(printable(f"Counted again, as {manifest} repeats them: {some(repeated)}."),) if repeated else (),
    )


def _as_on_disk(files: list[str], manifest: Path) -> list[str]:
    """Find each file as Windows and macOS do, whatever the letter case and the encoding of accents."""
    folder, listing = manifest.parent, cache(_by_folded_name)

    def respelt(name: str) -> str:
        path = Path()
        for part in Path(name).parts:
            alike = listing(folder / path).get(_folded(part), [])
            path /= alike[0] if len(alike) == 1 else part
        return path.as_posix()

    spellings = {name: respelt(name) for name in files if not os.path.lexists(folder / name)}
    if missing := [name for name, spelling in spellings.items() if not os.path.lexists(folder / spelling)]:
        raise InputError(
            f"{manifest} lists files that do not exist ({some(missing)}): paths start from the table's own folder."
        )
    return [spellings.get(name, name) for name in files]


def _by_folded_name(folder: Path) -> dict[str, list[str]]:
    entries = defaultdict(list)
    with suppress(OSError):
        for entry in folder.iterdir():
            entries[_folded(entry.name)].append(entry.name)
    return entries


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _table(text: str, manifest: Path) -> tuple[list[str], list[Row]]:
    """Find the separator and the header by the first row that names an image."""
    candidates: list[tuple[tuple[bool, int], str, list[list[str]]]] = []
    for separator in SEPARATORS + " ":
        if separator == " " and candidates:
            break
        top = [cells for _, cells in itertools.islice(table_rows(text, separator, manifest), _ROWS_TO_FIRST_IMAGE)]
        first = next((index for index, cells in enumerate(top) if any(map(is_image_name, cells))), None)
        if first is not None:
            # A cell may hold another separator, so the one that gives a real file wins.
            paths = (manifest.parent / cell.replace("\\", "/") for cell in top[first] if is_image_name(cell))
            candidates.append(((any(map(os.path.lexists, paths)), len(top[first])), separator, top[:first]))
    if not candidates:
        raise InputError(f"{manifest} names no image files: give one row per image, such as cat/1.jpg,cat.")
    _, separator, above = max(candidates, key=lambda candidate: candidate[0])
    headings = [[re.sub(r"[\W_]", "", cell.lower()) for cell in cells] for cells in above]
    named = [index for index, cells in enumerate(headings) if (_FILE_HEADINGS | _LABEL_HEADINGS) & {*cells}]
    # Without a known heading, the first row as wide as the data is the header, and later ones are data.
    wide = [index for index, cells in enumerate(above) if sum(map(bool, cells)) > 1]
    start = (named[-1:] or wide[:1] or [len(above) - 1])[0] + 1
    rows = [*table_rows(text, separator, manifest)]
    refuse_open_quote(rows, separator, lambda cells: any(map(is_image_name, cells)), manifest)
    return headings[start - 1] if start else [], rows[start:]


def _file_column(header: list[str], rows: list[Row], manifest: Path) -> int:
    sample = next(cells for _, cells in rows if any(map(is_image_name, cells)))
    columns = [index for index, cell in enumerate(sample) if is_image_name(cell)]
    return _one_column(columns, header, _FILE_HEADINGS, "file", manifest)


def _label_column(header: list[str], rows: list[Row], file_column: int, manifest: Path) -> int:
    columns = {index for _, cells in rows for index, cell in enumerate(cells) if cell} - {file_column}
    return _one_column(sorted(columns), header, _LABEL_HEADINGS, "label", manifest)


def _one_column(columns: list[int], header: list[str], headings: set[str], heading: str, manifest: Path) -> int:
    for wanted in ({heading}, headings):
        named = [index for index in columns if index < len(header) and header[index] in wanted]
        if len(named) == 1:
            return named[0]
    if len(columns) != 1:
        raise InputError(f"Cannot tell which column of {manifest} holds the {heading}: head one column {heading!r}.")
    return columns[0]


def _column(rows: list[Row], column: int, heading: str, manifest: Path) -> list[str]:
    if empty := [line for line, cells in rows if not any(cells[column : column + 1])]:
        raise InputError(f"{manifest} has no {heading} on line {some(empty)}: fill it in, or remove the row.")
    return [cells[column] for _, cells in rows]
