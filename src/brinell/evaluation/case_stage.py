"""Replay the case library, and add a run's failures to it."""

import uuid
from datetime import UTC, datetime
from pathlib import Path

from brinell.errors import InputError, printable
from brinell.evaluation.case_intake import take_in
from brinell.evaluation.case_replay import Replayer, tally
from brinell.evaluation.setup import Setup
from brinell.progress import OnProgress
from brinell.store.case_records import CASE_STAGE, TOKEN_STAGE, CaseHeader, CaseNotes, Origin, Tally
from brinell.store.database import Store
from brinell.store.library import check_writable, is_library, open_library
from brinell.store.library_table import extremes, named, write_table
from brinell.store.records import EXAMPLES, Piece


def refuse_run_in_library(run: Path, library: Path) -> None:
    """A library is made after the run's work, and only in a folder that holds nothing else."""
    if run.resolve().is_relative_to(library.resolve()) and not is_library(library):
        raise InputError(f"--out would write into the new case library {library}: give each a folder of its own.")


def case_header(setup: Setup) -> CaseHeader:
    """A library that does not suit the run is refused here, before the long work."""
    if folder := setup.config.cases:
        known = is_library(folder)
        check_writable(folder, "choose another folder for --cases")
        if known:
            with open_library(folder) as library:
                Replayer(setup, library, library.entries()).check_labels()
    return CaseHeader(keeps_cases=folder is not None)


def case_pieces(setup: Setup) -> int:
    """How many pieces keep_cases stores."""
    return len((TOKEN_STAGE, CASE_STAGE)) if setup.config.cases else 0


def keep_cases(setup: Setup, store: Store, on_progress: OnProgress) -> None:
    """Runs in the main process, after the last round."""
    if not (folder := setup.config.cases):
        return
    stored = {piece.stage: piece.details for piece in store.pieces()}
    if TOKEN_STAGE not in stored:
        stored[TOKEN_STAGE] = {"token": uuid.uuid4().hex}
        store.add(Piece(TOKEN_STAGE, 0, details=stored[TOKEN_STAGE]))
    with open_library(folder, create=True) as library:
        visit = library.visit(stored[TOKEN_STAGE]["token"], _origin(setup))
        replayer = Replayer(setup, library, [e for e in library.entries() if e.number <= visit.last_earlier_case])
        intake = take_in(setup, store, library, visit, on_progress)
        fared = None if visit.first else _earlier_tally(stored.get(CASE_STAGE), folder)
        if fared is None:
            replayer.record(verdicts := replayer.verdicts(on_progress))
            fared = tally(verdicts)
        write_table(library)
        entries = library.entries()
        own = setup.record.sha256, setup.config.norm
        easiest, hardest = extremes([e for e in entries if (e.origin.sha256, e.case.norm) == own], EXAMPLES)
        notes = CaseNotes(
            **dict(fared),
            **dict(intake),
            library=printable(str(folder)),
            limit_bytes=setup.config.case_bytes,
            library_bytes=library.size(),
            library_cases=len(entries),
            easiest=[*map(named, easiest)],
            hardest=[*map(named, hardest)],
        )
    store.add(Piece(CASE_STAGE, 0, details=notes.model_dump()))


def _origin(setup: Setup) -> Origin:
    model, today = setup.record, datetime.now(UTC).date().isoformat()
    return Origin(model=model.name, sha256=model.sha256, shape=model.input, classes=setup.labelling.classes, date=today)


def _earlier_tally(details: dict[str, object] | None, folder: Path) -> Tally | None:
    """A repeated run keeps its verdicts, unless it could not give them all."""
    if not details or details["library"] != printable(str(folder)) or details["damaged"]:
        return None
    return Tally.model_validate(details)
