"""The case library: a folder of pictures, and a manifest in SQLite that several processes may share."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from brinell.errors import InputError
from brinell.store.case_files import Pixels, holds, read_picture
from brinell.store.case_records import Case, Origin, Shape, Status
from brinell.store.sqlite_file import damaged, is_blank, naming_faults, parse, read_format
from brinell.store.writing import replace_file

FORMAT = 1
MANIFEST_NAME = "manifest.sqlite"
ENTRY_BYTES = 1000
"""What a case's lines in the manifests count towards the size limit."""

_APPLICATION_ID = int.from_bytes(b"BrCa")
_PATIENCE_SECONDS = 600
_PICTURE_FOLDERS = ("cases", "clean")
_HARMLESS = {".DS_Store", ".gitkeep"}
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
    "CREATE TABLE runs (number INTEGER PRIMARY KEY, token TEXT UNIQUE, last_earlier_case INTEGER, json TEXT)",
    """CREATE TABLE cases (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, clean TEXT, run INTEGER,
        bytes INTEGER, clean_bytes INTEGER, status TEXT, json TEXT)""",
    "CREATE INDEX cases_by_clean ON cases (clean)",
    "CREATE TABLE models (number INTEGER PRIMARY KEY, sha256 TEXT UNIQUE, name TEXT)",
    """CREATE TABLE history (case_number INTEGER, model INTEGER, fails INTEGER,
        PRIMARY KEY (case_number, model, fails)) WITHOUT ROWID""",
)


class Entry(NamedTuple):
    number: int
    case: Case
    origin: Origin
    run: int
    status: Status | None
    """At its latest replay."""


class Visit(NamedTuple):
    """A run, as the library knows it."""

    run: int
    last_earlier_case: int
    origin: Origin
    first: bool


class Library:
    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder, self._file, self._connection = folder, folder / MANIFEST_NAME, connection
        self._origins: dict[int, Origin] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One transaction. Other writers wait for its end."""
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def entries(self) -> list[Entry]:
        return self._entries("TRUE")

    def entries_of(self, clean: str) -> list[Entry]:
        """The cases of one clean image."""
        return self._entries("clean = ?", clean)

    def entry(self, id_: str) -> Entry | None:
        return next(iter(self._entries("id = ?", id_)), None)

    def _entries(self, where: str, *values: object) -> list[Entry]:
        query = f"SELECT number, json, run, status FROM cases WHERE {where} ORDER BY number"  # noqa: S608 - our own
        return [self._entry(*row) for row in self._connection.execute(query, values).fetchall()]

    def _entry(self, number: int, json: str, run: int, status: Status | None) -> Entry:
        case, origin = parse(Case, json, self._file), self._origin(run)
        if max(case.label, case.prediction, *case.wanted) >= len(origin.classes):
            raise damaged(self._file, f"case {number} has a class that its model lacks")
        return Entry(number, case, origin, run, status)

    def _origin(self, run: int) -> Origin:
        if run not in self._origins:
            (json,) = self._connection.execute("SELECT max(json) FROM runs WHERE number = ?", [run]).fetchone()
            self._origins[run] = parse(Origin, json, self._file)
        return self._origins[run]

    def read(self, file: str, shape: Shape) -> Pixels | None:
        return read_picture(self.folder / file, shape)

    def size(self) -> int:
        query = """SELECT total(bytes + ?) + (SELECT total(clean_bytes) FROM
            (SELECT max(clean_bytes) AS clean_bytes FROM cases GROUP BY clean)) FROM cases"""
        return int(self._connection.execute(query, [ENTRY_BYTES]).fetchone()[0])

    def others_changes(self) -> int:
        """A number that moves when another connection has written."""
        return int(self._connection.execute("PRAGMA data_version").fetchone()[0])

    def refuse_another_shape(self, shape: Shape) -> None:
        """All of a library's pictures have one size."""
        (run,) = self._connection.execute("SELECT min(number) FROM runs").fetchone()
        if run is not None and (own := self._origin(run).shape) != shape:
            ours, theirs = ("x".join(map(str, sides)) for sides in (own, shape))
            raise InputError(
                f"The cases in {self.folder} are {ours} and this model is run on {theirs}, and converting them "
                "would undo their changes: check --size, or give this model a library of its own."
            )

    def visit(self, token: str, origin: Origin) -> Visit:
        """The same token always gives the same earlier cases, whatever was added since."""
        with self.locked():
            self.refuse_another_shape(origin.shape)
            insert = "INSERT OR IGNORE INTO runs SELECT NULL, ?, coalesce(max(number), 0), ? FROM cases"
            first = self._connection.execute(insert, [token, origin.model_dump_json()]).rowcount == 1
            query = "SELECT number, last_earlier_case FROM runs WHERE token = ?"
            run, last_earlier_case = self._connection.execute(query, [token]).fetchone()
        return Visit(run, last_earlier_case, origin, first)

    def write(self, file: str, png: bytes, shape: Shape) -> None:
        """Write a picture unless it is there, whole, and read it back."""
        path = self.folder / file
        if not holds(path, png) and read_picture(path, shape) is None:
            path.parent.mkdir(exist_ok=True)
            replace_file(path, png)
            if not holds(path, png):
                raise OSError(f"{path} did not read back as it was written")

    def add(self, visit: Visit, case: Case, png: bytes, clean_png: bytes) -> None:
        """Call while locked. The files come first, so that the manifest never names one that is not there."""
        self.write(case.clean_file, clean_png, visit.origin.shape)
        self.write(case.file, png, visit.origin.shape)
        row = (case.id, case.clean, visit.run, len(png), len(clean_png), case.model_dump_json(exclude_defaults=True))
        self._connection.execute("INSERT INTO cases VALUES (NULL, ?, ?, ?, ?, ?, NULL, ?)", row)

    def fixed_on(self, but_not: str | None = None) -> dict[int, str]:
        """By case, the name of the newest model that got it right. `but_not` is a model's hash."""
        query = """SELECT case_number, name FROM history JOIN models ON number = model
            WHERE NOT fails AND sha256 IS NOT ? ORDER BY model"""
        return dict(self._connection.execute(query, [but_not]))

    def record(self, sha256: str, name: str, statuses: Iterable[tuple[int, Status]]) -> None:
        """Enter a replay in the history, whole or not at all."""
        with self.locked():
            execute = self._connection.execute
            execute("INSERT OR IGNORE INTO models VALUES (NULL, ?, ?)", [sha256, name])
            (model,) = execute("SELECT number FROM models WHERE sha256 = ?", [sha256]).fetchone()
            for number, status in statuses:
                execute("UPDATE cases SET status = ? WHERE number = ?", [status, number])
                if status != "damaged":
                    execute("INSERT OR IGNORE INTO history VALUES (?, ?, ?)", [number, model, status != "fixed"])

    def forget(self, entries: Sequence[Entry]) -> None:
        """Remove cases with their files, and the clean images that no other case has."""
        with self.locked():
            for entry in entries:
                self._connection.execute("DELETE FROM cases WHERE number = ?", [entry.number])
                self._connection.execute("DELETE FROM history WHERE case_number = ?", [entry.number])
                (self.folder / entry.case.file).unlink(missing_ok=True)
                if not self.entries_of(entry.case.clean):
                    (self.folder / entry.case.clean_file).unlink(missing_ok=True)


def is_library(folder: Path) -> bool:
    """False for a new or empty folder. Anything else is refused."""
    names = {item.name for item in folder.iterdir()} if folder.is_dir() else set()
    if MANIFEST_NAME not in names and (names - _HARMLESS or (folder.exists() and not folder.is_dir())):
        raise InputError(f"{folder} holds something other than a case library: choose a library or a new folder.")
    if links := [name for name in (*_PICTURE_FOLDERS, MANIFEST_NAME) if (folder / name).is_symlink()]:
        raise InputError(f"{folder / links[0]} is a link that may lead out of the library: put the files in its place.")
    return MANIFEST_NAME in names


def check_writable(folder: Path, fix: str) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write to {folder}: {fix}.")


@contextmanager
def open_library(folder: Path, *, create: bool = False) -> Iterator[Library]:
    if not is_library(folder) and not create:
        raise InputError(f"{folder} holds no case library: give a folder written by brinell evaluate --cases.")
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / MANIFEST_NAME
    connection = sqlite3.connect(file, timeout=_PATIENCE_SECONDS, isolation_level=None)
    with naming_faults(file), closing(connection):
        library = Library(folder, connection)
        if is_blank(connection):
            with library.locked():
                _create(connection, file)
        read_format(connection, file, "the manifest of a case library", _APPLICATION_ID, FORMAT)
        yield library


def _create(connection: sqlite3.Connection, file: Path) -> None:
    if not is_blank(connection):
        return  # Another process was first.
    if any(file.with_name(name).exists() for name in _PICTURE_FOLDERS):
        raise damaged(file, "it is empty, though there are pictures")
    for statement in _SCHEMA:
        connection.execute(statement)
