"""All that a run's folder says about the model, without what may differ between two makings of it."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

_INCIDENTAL = {"started", "seconds", "reused", "device"}


def results(folder: Path) -> dict[str, Any]:
    """Every stored row, summary.json and images.csv."""
    with closing(sqlite3.connect(folder / "run.sqlite")) as store:
        tables = {name for (name,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        found: dict[str, Any] = {
            name: store.execute(f"SELECT * FROM {name} ORDER BY 1, 2").fetchall()  # noqa: S608 - the store's names
            for name in tables - {"header", "pieces"}
        }
        found["pieces"] = store.execute("SELECT stage, shard, passes, details FROM pieces ORDER BY 1, 2").fetchall()
    text = (folder / "summary.json").read_text(encoding="utf-8")
    found["summary"] = json.loads(text, object_pairs_hook=lambda pairs: [p for p in pairs if p[0] not in _INCIDENTAL])
    return found | {"images.csv": (folder / "images.csv").read_bytes()}


def differences(first: Path, second: Path) -> list[str]:
    ours, theirs = results(first), results(second)
    return [name for name in ours if ours[name] != theirs[name]]
