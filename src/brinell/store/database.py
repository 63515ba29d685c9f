"""A run's SQLite file."""

import errno
import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from brinell.errors import InputError, first_line
from brinell.store.records import Answer, Attacked, Blob, Corrupted, Header, Measure, Picture, Piece
from brinell.store.sqlite_file import is_blank, naming_faults, parse, read_format

FORMAT = 2
STORE_NAME = "run.sqlite"
LEDGER_NAME = "queries.sqlite"

_APPLICATION_ID = int.from_bytes(b"Brin")
_TABLES = {
    Answer: "answers",
    Attacked: "attacked",
    Measure: "measures",
    Blob: "blobs",
    Corrupted: "corrupted",
    Picture: "pictures",
}
_NEW_IN_FORMAT_2 = """
CREATE TABLE measures (name TEXT, position INTEGER, value REAL, PRIMARY KEY (name, position));
CREATE TABLE blobs (name TEXT, position INTEGER, content BLOB, PRIMARY KEY (name, position));
"""
_EMPTY_TABLES = f"""
CREATE TABLE header (json TEXT NOT NULL);
CREATE TABLE pieces (stage TEXT, shard INTEGER, passes INTEGER, seconds REAL, details TEXT,
    PRIMARY KEY (stage, shard));
CREATE TABLE answers (dataset TEXT, position INTEGER, name TEXT, digest BLOB, label INTEGER,
    prediction INTEGER, log_odds REAL, PRIMARY KEY (dataset, position));
CREATE TABLE attacked (position INTEGER PRIMARY KEY, distance REAL, distance_8bit REAL, prediction INTEGER);
{_NEW_IN_FORMAT_2}
CREATE TABLE corrupted (kind TEXT, position INTEGER, predictions BLOB, PRIMARY KEY (kind, position));
CREATE TABLE pictures (position INTEGER PRIMARY KEY, clean BLOB, attacked BLOB, difference BLOB);
"""
_SCHEMA = f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT}; {_EMPTY_TABLES} COMMIT;"


class Store:
    def __init__(self, connection: sqlite3.Connection, file: Path | str) -> None:
        self._connection, self._file = connection, file

    def header(self) -> Header | None:
        rows = self._select("SELECT json FROM header")
        return parse(Header, rows[0][0], self._file) if rows else None

    def refuse_another(self, header: Header, what: str) -> None:
        if (stored := self.header()) and (changed := stored.differences(header)):
            raise InputError(
                f"--out holds a {what} that differs in its {' and '.join(changed)}: choose another folder."
            )

    def begin(self, header: Header) -> None:
        """Start a run, or take up the stored one, which refuse_another has found to be the same."""
        if stored := self.header():
            kept = {"started": stored.started, "device": stored.device, "versions": stored.versions}
            header = header.model_copy(update=kept | {"reused": len(self.pieces())})
        with self._transaction():
            self._connection.execute("DELETE FROM header")
            self._connection.execute("INSERT INTO header VALUES (?)", [header.model_dump_json()])

    def add(self, *pieces: Piece) -> None:
        """A row replaces an earlier one about the same image, and a closer failure outdates its pictures."""
        with self._transaction():
            for piece in pieces:
                attacked = [(row.position,) for row in piece.rows if isinstance(row, Attacked)]
                self._connection.executemany("DELETE FROM pictures WHERE position = ?", attacked)
                details = json.dumps(piece.details)
                self._insert("pieces", (piece.stage, piece.shard, piece.passes, piece.seconds, details))
                for row in piece.rows:
                    self._insert(_TABLES[type(row)], row)

    def keep(self, blob: Blob) -> None:
        """Store something that belongs to no piece."""
        with self._transaction():
            self._insert(_TABLES[Blob], blob)

    def drop(self, name: str, position: int) -> None:
        """Remove that blob, if it is there."""
        with self._transaction():
            self._connection.execute("DELETE FROM blobs WHERE name = ? AND position = ?", (name, position))

    def pieces(self) -> list[Piece]:
        """The finished pieces, without their rows."""
        rows = self._select("SELECT * FROM pieces ORDER BY stage, shard")
        return [
            Piece(stage, shard, [], passes, seconds, json.loads(details))
            for stage, shard, passes, seconds, details in rows
        ]

    def rows(self, record: Any, /, **equal: object) -> list[Any]:
        return [*self.stream(record, **equal)]

    def stream(self, record: Any, /, **equal: object) -> Iterator[Any]:
        """All rows of one record type, by position, whose named columns have the given values."""
        where = " AND ".join(["TRUE", *(f"{column} = :{column}" for column in equal)])
        # The first column settles ties, so that the order in which pieces were stored does not show.
        query = f"SELECT * FROM {_TABLES[record]} WHERE {where} ORDER BY position, 1"  # noqa: S608 - our own names
        with naming_faults(self._file):
            for row in self._connection.execute(query, equal):
                yield record(*row)

    def distinct(self, record: Any, column: str) -> list[Any]:
        query = f"SELECT DISTINCT {column} FROM {_TABLES[record]} ORDER BY 1"  # noqa: S608 - our own names
        return [value for (value,) in self._select(query)]

    def _select(self, query: str) -> list[Any]:
        with naming_faults(self._file):
            return self._connection.execute(query).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with naming_faults(self._file), self._connection:
            yield

    def _insert(self, table: str, row: tuple[object, ...]) -> None:
        self._connection.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)  # noqa: S608


def check_run_folder(folder: Path) -> None:
    """Refuse a folder that holds something other than a run."""
    if (folder / STORE_NAME).is_file():
        with open_store(folder):
            return
    if folder.exists() and not (folder.is_dir() and all(map(_harmless, folder.iterdir()))):
        raise InputError(f"--out {folder} holds something other than a run: choose a new or empty folder.")


def _harmless(item: Path) -> bool:
    """A served model is queried, and the queries are counted, before the run is stored."""
    return item.name == ".DS_Store" or item.name.startswith(LEDGER_NAME)


@contextmanager
def open_store(folder: Path | None, *, write: bool = False) -> Iterator[Store]:
    """Open a run's store; a writer has it to itself. Without a folder, the store is in memory."""
    file = folder / STORE_NAME if folder else ":memory:"
    if not write and not Path(file).is_file():
        raise InputError(f"{folder} holds no run: give a folder written by brinell evaluate.")
    try:
        if folder and write:
            folder.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(file, timeout=1)
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or _no_room(folder):
            raise OSError(f"The disk is too full to write {file}") from error
        raise InputError(f"Cannot write to {folder} ({first_line(error)}): choose another folder.") from None
    with closing(connection):
        try:
            with naming_faults(file):
                _prepare(connection, file, write)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(f"Another process is writing to {folder}: wait for it to end.") from None
            raise InputError(f"Cannot use {file} as a run ({first_line(error)}): choose another folder.") from None
        yield Store(connection, file)


def _no_room(folder: Path | None) -> bool:
    """SQLite does not say why it could not create a file."""
    return folder is not None and folder.is_dir() and not shutil.disk_usage(folder).free


def _prepare(connection: sqlite3.Connection, file: Path | str, write: bool) -> None:
    if write:
        # In the other order, two processes that start together could each keep a lock that stops the other.
        connection.executescript("BEGIN EXCLUSIVE; PRAGMA locking_mode = EXCLUSIVE; COMMIT;")
    if is_blank(connection):
        if not write:
            # The run was stopped as it began. A reader sees empty tables, and leaves the file as it is.
            connection.executescript(_EMPTY_TABLES.replace("TABLE", "TEMP TABLE"))
            return
        connection.executescript(_SCHEMA)
    if read_format(connection, file, "the store of a run", _APPLICATION_ID, FORMAT) == 1:
        # It only lacks tables. A reader leaves the file as it is.
        lasting = f"BEGIN; {_NEW_IN_FORMAT_2} PRAGMA user_version = 2; COMMIT;"
        connection.executescript(lasting if write else _NEW_IN_FORMAT_2.replace("TABLE", "TEMP TABLE"))
