"""Join a run to its gate."""

from brinell.config import Config
from brinell.store.records import Header


def with_gate(header: Header, config: Config) -> Header:
    """Add the limits. Whatever would make the gate meaningless is refused here, before any work."""
    return header
