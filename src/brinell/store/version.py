"""A run as one side of a comparison, and its packed form, which another run can keep as its baseline."""

import base64
import dataclasses
import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from brinell.store.answers import Answers
from brinell.store.gate_records import Baseline, PackedRun
from brinell.store.natural_records import SEVERITY_ANSWERS
from brinell.store.records import Header
from brinell.store.run import Attacks, Run


@dataclass(frozen=True)
class Version:
    name: str
    run: Run
    shifted: Run | None
    conclusive: bool


def pack(version: Version) -> Baseline:
    """Pictures, and the version's own baseline, are left out."""
    shifted = _pack(version.shifted) if version.shifted else None
    return Baseline(name=version.name, conclusive=version.conclusive, run=_pack(version.run), shifted=shifted)


def unpack(baseline: Baseline) -> Version:
    shifted = _unpack(baseline.shifted) if baseline.shifted else None
    return Version(baseline.name, _unpack(baseline.run), shifted, baseline.conclusive)


def _pack(run: Run) -> PackedRun:
    sets = {"": run.clean, **run.ood}
    tables: dict[str, dict[str, Any]] = {
        "names": {name: np.array([each.encode(errors="replace") for each in sets[name].names]) for name in sets},
        "digests": {name: _byte_rows(sets[name].digests) for name in sets},
        **{part: {name: getattr(sets[name], part) for name in sets} for part in ("labels", "predictions", "log_odds")},
        "attacks": dataclasses.asdict(run.attacks) if run.attacks else {},
        "measures": run.measures,
        "natural": run.natural,
        "blobs": {name: _byte_rows([*rows.values()]) for name, rows in run.blobs.items() if name == SEVERITY_ANSWERS},
    }
    file = io.BytesIO()
    np.savez_compressed(file, *(array for table in tables.values() for array in table.values()))
    return PackedRun(
        header=run.header.model_dump_json(exclude={"baseline"}),
        contents={part: [*table] for part, table in tables.items()},
        arrays=base64.b64encode(file.getvalue()).decode(),
    )


def _byte_rows(rows: list[bytes]) -> Any:
    return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)


def _unpack(packed: PackedRun) -> Run:
    with np.load(io.BytesIO(base64.b64decode(packed.arrays))) as archive:
        arrays = iter(archive.values())
        tables = {part: {name: next(arrays) for name in names} for part, names in packed.contents.items()}
    sets = {
        name: Answers(
            [each.decode() for each in names.tolist()],
            [*map(bytes, tables["digests"][name])],
            *(tables[part][name] for part in ("labels", "predictions", "log_odds")),
        )
        for name, names in tables["names"].items()
    }
    return Run(
        header=Header.model_validate_json(packed.header),
        pieces=[],
        clean=sets.pop(""),
        attacks=Attacks(**tables["attacks"]) if tables["attacks"] else None,
        measures=tables["measures"],
        blobs={name: dict(enumerate(map(bytes, rows))) for name, rows in tables["blobs"].items()},
        natural=tables["natural"],
        ood=sets,
        pictures=[],
    )
