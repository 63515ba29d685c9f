"""The folder of a training. Each file in it is whole or absent, whenever the process is killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
from pydantic import ValidationError

from brinell.config.fields import WHOLE_SUFFIXES
from brinell.errors import InputError, first_line
from brinell.store.writing import DRAFTS, remove_drafts, replace_file
from brinell.training.records import Training

RECORD_NAME, STATE_NAME = "hardening.json", "state.pt"
WEIGHTS_NAME, ONNX_NAME, PRETRAINED_NAME = "weights.safetensors", "model.onnx", "pretrained"
_WHOLE_STEM = "model"

_LOCK_NAME = ".lock"


def check_folder(folder: Path, *data: Any) -> None:
    """Refuse a folder that holds something other than a training, or that would be read as a class of the data."""
    for given in data:
        if isinstance(given, str | Path) and folder.resolve().is_relative_to(Path(given).resolve()):
            raise InputError(f"--out {folder} lies inside the images of {given}: choose a folder elsewhere.")
    if read_record(folder) or not folder.exists():
        return
    harmless = {folder / ".DS_Store", folder / _LOCK_NAME, *folder.glob(DRAFTS)}
    if not folder.is_dir() or {*folder.iterdir()} - harmless:
        raise InputError(f"--out {folder} holds something other than a training: choose a new or empty folder.")


def whole_file(model: Any, folder: Path) -> Path | None:
    """Where the new model goes, if the old one is a file that holds its code too."""
    whole = isinstance(model, str | Path) and Path(model).suffix.lower() in WHOLE_SUFFIXES and Path(model).is_file()
    return folder / f"{_WHOLE_STEM}{Path(model).suffix.lower()}" if whole else None


def read_record(folder: Path) -> Training | None:
    file = folder / RECORD_NAME
    try:
        return Training.model_validate_json(file.read_bytes()) if file.is_file() else None
    except ValidationError:
        raise InputError(f"{file} was not written by this version of Brinell: choose another folder.") from None


def write_record(folder: Path, training: Training) -> None:
    replace_file(folder / RECORD_NAME, f"{training.model_dump_json(indent=2)}\n".encode())


@contextmanager
def taken_up(folder: Path, training: Training) -> Iterator[Training]:
    """Have the folder to oneself. Yields this training with any stored history, and refuses to replace other work."""
    lock = filelock.FileLock(folder / _LOCK_NAME, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is writing to {folder}: wait for it to end.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({first_line(error)}): choose another folder.") from None
    try:
        stored = read_record(folder)
        has_work = stored and (stored.history or (folder / STATE_NAME).exists())
        if stored and has_work and (changed := stored.differences(training)):
            raise InputError(
                f"--out holds a training that differs in its {' and '.join(changed)}: choose another folder."
            )
        remove_drafts(folder)
        write_record(folder, training := training.model_copy(update={"history": stored and stored.history}))
        yield training
    finally:
        lock.release()
