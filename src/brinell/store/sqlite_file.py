"""What the SQLite files of a run and of a case library have in common."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from brinell.errors import InputError, first_line

Parsed = TypeVar("Parsed", bound=BaseModel)


def is_blank(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT 1 FROM sqlite_master").fetchall()


def read_format(connection: sqlite3.Connection, file: Path | str, what: str, application_id: int, newest: int) -> int:
    """Refuses another program's file, and one from a later Brinell."""
    application, version = connection.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    if application != application_id:
        raise InputError(f"{file} is not {what}: choose another folder.")
    if version > newest:
        raise InputError(f"{file} has format {version} and this Brinell reads up to format {newest}: upgrade Brinell.")
    return int(version)


def damaged(file: Path | str, how: str) -> InputError:
    return InputError(f"{file} is damaged ({how}): restore it from a copy, or choose another folder.")


def parse(kind: type[Parsed], json: str, file: Path | str) -> Parsed:
    try:
        return kind.model_validate_json(json)
    except ValidationError as error:
        raise damaged(file, first_line(error)) from None


@contextmanager
def naming_faults(file: Path | str) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        # The low byte is the kind of an extended result code.
        kind = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if kind in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise OSError(f"The disk is full or failing, and {file} cannot be used ({error})") from error
        if kind in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise damaged(file, first_line(error)) from None
        raise
