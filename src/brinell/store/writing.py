"""Write files that other programs read."""

import csv
import io
import re
import uuid
from collections.abc import Iterable
from pathlib import Path

DRAFTS = ".*.part"

# Where the list separator is a semicolon, a cell also starts after one.
_FORMULA_START = re.compile(r"(^|;)(?=[=+\-@\t\r])")


def replace_file(file: Path, content: bytes | str) -> None:
    """An interrupted write leaves the old file, not half of the new one. Of two at once, one wins whole."""
    draft = file.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Those that a killed process left. Only for whoever holds the folder's lock."""
    for draft in folder.glob(DRAFTS):
        draft.unlink()


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return _FORMULA_START.sub(r"\1'", cell)


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    file = io.StringIO()
    csv.writer(file).writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    # Excel needs the byte-order mark to read UTF-8.
    return file.getvalue().encode("utf-8-sig")
