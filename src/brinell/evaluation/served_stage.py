"""What a run notes about a model behind a URL."""

from brinell.evaluation.setup import Setup
from brinell.store.database import Store
from brinell.store.served_records import ServedHeader


def served_header(setup: Setup) -> ServedHeader:
    return ServedHeader()


def announce_queries(setup: Setup) -> None:
    """Runs before the first round."""


def record_queries(setup: Setup, store: Store) -> None:
    """Runs after the last round."""
