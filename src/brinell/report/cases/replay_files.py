"""replay.json and replay.csv."""

from pathlib import Path

from brinell.analysis.cases.replay import ReplayedCase, ReplaySummary
from brinell.store.writing import csv_bytes, replace_file

RESULT_NAME = "replay.json"


def write_replay(folder: Path, summary: ReplaySummary) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = ((dict(case) | {"damaged_files": " ".join(case.damaged_files)}).values() for case in summary.cases)
    replace_file(folder / "replay.csv", csv_bytes([ReplayedCase.model_fields, *rows]))
    replace_file(folder / RESULT_NAME, f"{summary.model_dump_json(indent=2)}\n")
