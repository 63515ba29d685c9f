"""The severity of each confusion, from a matrix, from rows or from a dict."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from brinell.data.classes import find_class
from brinell.data.sheets import TOP_ROWS, read_sheet
from brinell.data.text import Row, as_number
from brinell.errors import InputError, some

_WILDCARD = "*"
_ROLES = {
    **dict.fromkeys(("true", "truth", "actual", "real", "expected", "from"), "true"),
    **dict.fromkeys(("predicted", "prediction", "pred", "read", "mistaken", "to"), "predicted"),
    **dict.fromkeys(("severity", "cost", "grade"), "severity"),
}
_SIDES = {
    "rows": re.compile(r"[↓⬇▼]|\brows?\b", re.I),
    "columns": re.compile(r"[➡▶]|(→|->)\s*($|/)|\bcol(umn)?s?\b", re.I),
}
# A caption, unlike a title, says nothing else.
_TRUE = re.compile(r"(true|actual|real|(ground[ _-]?)?truth)([ _-]?(class(es)?|labels?))?\W*", re.I)
_COLUMNS = ("true", "predicted", "severity")
_BLANKS = ("", "-", "\N{EN DASH}", "\N{EM DASH}")
_LOOKED_AT = 8
"""How many cells of a row are enough to tell a table's layout."""
_HOW = "head its columns true, predicted and severity, or give a matrix with class names above and on the left."


class _Entry(NamedTuple):
    where: str
    label: str | int
    prediction: str | int
    severity: str


class _Classes:
    def __init__(self, names: Sequence[str], wildcard: int) -> None:
        # find_class goes through every name at each call, which is slow for a table that lists them all.
        counts = Counter(name.casefold() for name in names)
        plain = {name.casefold(): index for index, name in enumerate(names) if counts[name.casefold()] == 1}
        self._plain, self._names = {_WILDCARD: wildcard} | plain, names
        self.knows = cache(self._knows)
        self.find = cache(self._find)

    def _find(self, given: str | int) -> int:
        found = self._plain.get(given.casefold()) if isinstance(given, str) else None
        return find_class(given, self._names) if found is None else found

    def _knows(self, cell: str) -> bool:
        with suppress(InputError):
            return bool(cell) and self.find(cell) is not None
        return False

    def named(self, cell: str) -> bool:
        return as_number(cell) is None and cell != _WILDCARD and self.knows(cell)

    def fit(self, top: list[Row]) -> int:
        return sum(as_number(cell) is not None or self.knows(cell) for _, row in top for cell in row[:_LOOKED_AT])


def read_costs(
    given: Any, names: Sequence[str], severities: range, wildcard: int, encoding: str = "utf-8"
) -> dict[int, dict[int, int]]:
    """Severities by true and predicted class. `wildcard` stands where the user wrote * for any class."""
    classes = _Classes(names, wildcard)
    if isinstance(given, str | Path):
        rows = read_sheet(Path(given), classes.fit, "costs", encoding)
        entries = _table_entries(rows, classes, len(names), str(given))
    elif isinstance(given, Mapping):
        entries = _dict_entries(given)
    else:
        raise InputError("--costs must be a CSV, TSV or xlsx file, or a dict such as {('cat', 'dog'): 4}.")
    listed: dict[int, dict[int, int]] = {}
    for entry in entries:
        try:
            label, prediction = classes.find(entry.label), classes.find(entry.prediction)
            severity = _severity(entry, severities, right=label == prediction != wildcard)
            if severity and listed.setdefault(label, {}).setdefault(prediction, severity) != severity:
                raise InputError(f"{entry.label!r} read as {entry.prediction!r} has two severities: keep one.")
        except InputError as error:
            raise InputError(f"{entry.where}: {error}") from None
    if not listed:
        raise InputError("--costs grades no confusion: add a row of true class, predicted class and severity.")
    return listed


def _severity(entry: _Entry, severities: range, *, right: bool) -> int:
    number = 0 if entry.severity in _BLANKS else as_number(entry.severity)
    if right and number != 0:
        raise InputError(
            f"{entry.label!r} read as itself is no error, yet has {entry.severity!r}: leave it blank or 0."
        )
    if not right and number not in severities:
        raise InputError(
            f"{entry.label!r} read as {entry.prediction!r} has the severity {entry.severity!r}: "
            f"give a whole number from {severities[0]} to {severities[-1]}."
        )
    return int(number or 0)


def _dict_entries(given: Mapping[Any, Any]) -> Iterator[_Entry]:
    for key, value in given.items():
        pairs = {(key, other): grade for other, grade in value.items()} if isinstance(value, Mapping) else {key: value}
        for pair, severity in pairs.items():
            if not (isinstance(pair, tuple) and len(pair) == 2):
                raise InputError(f"costs has the key {key!r}: use pairs such as ('cat', 'dog'), or a dict per class.")
            yield _Entry("costs", pair[0], pair[1], str(severity).strip())


def _roles(cell: str) -> list[str]:
    """What a heading's words stand for, in their order."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())
    return [*dict.fromkeys(_ROLES[word] for word in words if word in _ROLES)]


def _table_entries(rows: list[Row], classes: _Classes, class_count: int, source: str) -> Iterator[_Entry]:
    top = [cells for _, cells in rows[:TOP_ROWS]]
    for index, cells in enumerate(top):
        if columns := _headed_columns(cells, classes):
            return _row_entries(rows[index + 1 :], columns, cells, source)

    # Severities look like class numbers, so numbers count as classes only in a table without names.
    by_name = any(classes.named(cell) for cells in top for cell in cells[:_LOOKED_AT])

    def first_class(cells: list[str]) -> int | None:
        found = (at for at, cell in enumerate(cells[:_LOOKED_AT]) if classes.knows(cell))
        return next((at for at in found if not by_name or as_number(cells[at]) is None), None)

    start = next(
        (at for at, cells in enumerate(top) if sum(map(bool, cells)) > 1 and first_class(cells) is not None), -1
    )
    if start < 0:
        raise InputError(f"{source} has no table of the model's classes: {_HOW}")
    head, body = top[start], rows[start + 1 :]
    if not by_name and len(body) + 1 == len(head) == class_count and not any(map(_roles, head)):
        raise InputError(f"{source} is a square of bare numbers, which can be read in several ways: {_HOW}")
    corner = min((at for cells in top[start + 1 :] if (at := first_class(cells)) is not None), default=None)
    if corner is not None and not (by_name and any(as_number(cell) is not None for cell in head)):
        if by_name and first_class(head) == 0 and max(map(len, top[start:])) > len(head):
            head = ["", *head]  # R writes no corner cell.
        if corner < len(head) and not classes.knows(head[corner]) and as_number(head[corner]) is None:
            return _matrix_entries(head, body, corner, _transposed(top[:start], head, corner, source), source)
    columns = [at for at, cell in enumerate(head) if cell][:3]
    if start and sum(map(bool, top[start - 1])) > 2:
        unknown = some([repr(cell) for cell in top[start - 1] if cell], 3)
        raise InputError(f"Cannot tell which column of {source} is which from {unknown}: {_HOW}")
    if len(columns) < 3:
        raise InputError(f"{source} has only two columns: {_HOW}")
    return _row_entries(rows[start:], columns, head, source)


def _headed_columns(cells: list[str], classes: _Classes) -> list[int] | None:
    """Of three columns, two known headings are enough."""
    roles = {at: _roles(cell) for at, cell in enumerate(cells[:_LOOKED_AT]) if cell}
    found = [[at for at in roles if roles[at] == [role] and not classes.named(cells[at])] for role in _COLUMNS]
    rest = [at for at in roles if [at] not in found]
    found = [columns or rest for columns in found] if sum(map(bool, found)) == 2 else found
    return [columns[0] for columns in found] if all(len(columns) == 1 for columns in found) else None


def _row_entries(rows: list[Row], columns: list[int], head: list[str], source: str) -> Iterator[_Entry]:
    for line, cells in rows:
        where = f"{source}, line {line}"
        _refuse_split_number(cells, head, where)
        label, prediction, severity = (cells[at] if at < len(cells) else "" for at in columns)
        yield _Entry(where, label, prediction, severity)


def _refuse_split_number(cells: list[str], head: list[str], where: str) -> None:
    last = next(at for at in reversed(range(len(head))) if head[at])
    if any(as_number(cell) is not None for cell in cells[last + 1 :]):
        raise InputError(f"{where} has more numbers than headings: write whole numbers, with no decimal comma.")


def _transposed(above: list[list[str]], head: list[str], corner: int, source: str) -> bool:
    """Rows are true classes, unless the corner or a caption over the columns says otherwise."""
    roles = [role for role in _roles(head[corner]) if role != "severity"]
    pointed = {
        (role == "true") == (side == "columns")
        for part in re.split(r"[/\\|;,\n]", head[corner])
        for role in _roles(part)
        for side, sign in _SIDES.items()
        if role != "severity" and sign.search(part)
    }
    if len(pointed) == 1:
        return pointed.pop()
    if pointed or roles == ["predicted"] or any(sign.search(head[corner]) for sign in _SIDES.values()):
        raise InputError(
            f"The corner of {source} does not say whether rows or columns are the predicted class: "
            "put the true classes in rows, and write 'true/predicted' there."
        )
    captions = [cell for cells in above[-1:] for cell in cells[corner + 1 :] if cell]
    return roles == ["predicted", "true"] or (not roles and len(captions) == 1 and bool(_TRUE.fullmatch(captions[0])))


def _matrix_entries(head: list[str], rows: list[Row], corner: int, transposed: bool, source: str) -> Iterator[_Entry]:
    for line, cells in rows:
        where = f"{source}, line {line}"
        _refuse_split_number(cells, head, where)
        for column, severity in zip(head[corner + 1 :], cells[corner + 1 :], strict=False):
            if severity not in _BLANKS:
                label, prediction = (column, cells[corner]) if transposed else (cells[corner], column)
                yield _Entry(where, label, prediction, severity)
