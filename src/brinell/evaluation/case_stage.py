"""Replay the case library, and add a run's failures to it."""

from brinell.evaluation.setup import Setup
from brinell.progress import OnProgress
from brinell.store.case_records import CaseHeader
from brinell.store.database import Store


def case_header(setup: Setup) -> CaseHeader:
    return CaseHeader()


def case_pieces(setup: Setup) -> int:
    """How many pieces keep_cases stores."""
    return 0


def keep_cases(setup: Setup, store: Store, on_progress: OnProgress) -> None:
    """Runs in the main process, after the last round."""
