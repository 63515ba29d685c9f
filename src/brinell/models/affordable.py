"""The queries per image that a served model's budget affords."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from brinell.models.served.service import Service

# Fewer would be no attack to speak of. The run then says that it may stop at its budget.
_FEWEST = 50
_LEFT_FOR_RETRIES = 0.1


def affordable(service: "Service", wanted: int, images: int, other_queries: int) -> int:
    spare = service.config.budget * (1 - _LEFT_FOR_RETRIES) - service.probes - other_queries
    return min(max(int(spare / images), _FEWEST), wanted)


def as_first_planned(service: "Service", test_set: str, queries: int) -> int:
    """A run that is resumed with a larger budget must keep the limit that it began with."""
    return service.ledger.limit(test_set, queries, keep_earlier=service.resumes)
