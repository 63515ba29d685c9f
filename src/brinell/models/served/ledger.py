"""The account of a run's queries. It outlives the process, so that no resume can overspend."""

import sqlite3
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from brinell.errors import InputError, first_line
from brinell.models.served.faults import ServiceError
from brinell.store.database import LEDGER_NAME

# A commit has reached the operating system when it returns, so a killed process loses none.
_SCHEMA = """
PRAGMA synchronous = OFF;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS spent (id INTEGER PRIMARY KEY, images INTEGER, requests INTEGER, retries INTEGER);
INSERT OR IGNORE INTO spent VALUES (0, 0, 0, 0);
CREATE TABLE IF NOT EXISTS first_looks (json TEXT);
CREATE TABLE IF NOT EXISTS limits (test_set TEXT PRIMARY KEY, queries INTEGER);
CREATE TABLE IF NOT EXISTS answers (id INTEGER PRIMARY KEY, model BLOB, request BLOB, logits BLOB);
CREATE INDEX IF NOT EXISTS by_request ON answers (request);
COMMIT;
"""
_JOURNAL_BYTES, _ROW_BYTES = 2**28, 128


class Spent(NamedTuple):
    images: int
    requests: int
    retries: int


class Ledger:
    """Without a folder, it is kept in memory."""

    def __init__(self, folder: Path | None, budget: int) -> None:
        self.budget = budget
        try:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            file = folder / LEDGER_NAME if folder else ":memory:"
            self.connection = sqlite3.connect(file, timeout=60, isolation_level=None, check_same_thread=False)
            weakref.finalize(self, self.connection.close)
            self.connection.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"Cannot count queries in {folder} ({first_line(error)}): choose another folder."
            ) from None

    @property
    def spent(self) -> Spent:
        return Spent(*self.connection.execute("SELECT images, requests, retries FROM spent").fetchone())

    def charge(self, images: int, *, retry: bool) -> None:
        """Call before a request is sent. One statement tests and adds, so other processes cannot come between."""
        if not self._add(images, 1, retry):
            raise ServiceError(
                f"The run has sent {self.spent.images:,} images, and more would pass its budget of {self.budget:,}: "
                "raise --budget"
            )

    def refund(self, images: int, *, retry: bool) -> None:
        """For a request that is known never to have left."""
        self._add(-images, -1, -retry)

    def _add(self, images: int, requests: int, retries: int) -> bool:
        statement = "UPDATE spent SET images = images + ?, requests = requests + ?, retries = retries + ?"
        values = images, requests, retries, images, images, self.budget
        return bool(self.connection.execute(f"{statement} WHERE ? < 0 OR images + ? <= ?", values).rowcount)

    def first_looks(self) -> Iterator[str]:
        return (text for (text,) in self.connection.execute("SELECT json FROM first_looks ORDER BY rowid").fetchall())

    def add_first_look(self, text: str) -> None:
        self.connection.execute("INSERT INTO first_looks VALUES (?)", [text])

    def limit(self, test_set: str, queries: int, *, keep_earlier: bool) -> int:
        """Note the queries per image for a test set, and return those that hold."""
        execute = self.connection.execute
        if not keep_earlier:
            execute("DELETE FROM limits WHERE test_set = ?", [test_set])
        execute("INSERT OR IGNORE INTO limits VALUES (?, ?)", [test_set, queries])
        return int(execute("SELECT queries FROM limits WHERE test_set = ?", [test_set]).fetchone()[0])


class Journal:
    """The answers that an unfinished run has paid for. Its resume reads them back, and does not ask again."""

    def __init__(self, ledger: Ledger, model: bytes) -> None:
        self._ledger, self._model = ledger, model
        # Only earlier starts are read back, so the service sees every query of a run that is never stopped.
        (self._last_earlier,) = ledger.connection.execute("SELECT coalesce(max(id), 0) FROM answers").fetchone()

    def recall(self, request: bytes) -> bytes | None:
        query = "SELECT logits FROM answers WHERE request = ? AND model = ? AND id <= ?"
        row = self._ledger.connection.execute(query, [request, self._model, self._last_earlier]).fetchone()
        return row[0] if row else None

    def note(self, request: bytes, logits: bytes) -> None:
        execute = self._ledger.connection.execute
        newest = execute("INSERT INTO answers VALUES (NULL, ?, ?, ?)", [self._model, request, logits]).lastrowid or 0
        execute("DELETE FROM answers WHERE id < ?", [newest - _JOURNAL_BYTES // (len(logits) + _ROW_BYTES)])

    def clear(self) -> None:
        """When all of the run is stored."""
        self._ledger.connection.execute("DELETE FROM answers")
        self._ledger.connection.execute("VACUUM")
