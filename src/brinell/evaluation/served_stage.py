"""What a run plans and notes about a model behind a URL."""

import logging
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from brinell.errors import InputError
from brinell.evaluation.case_replay import SAMPLE_IMAGES
from brinell.evaluation.case_verdicts import DRAWS
from brinell.evaluation.estimate import expected_queries
from brinell.evaluation.natural_stage import natural_header, natural_passes
from brinell.evaluation.query_plan import queries_without_attack
from brinell.evaluation.setup import Setup
from brinell.models.served.ledger import Journal
from brinell.store.database import Store
from brinell.store.library import is_library, open_library
from brinell.store.records import Blob
from brinell.store.served_records import SENT, Sent, ServedHeader, ServedRecord

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Queries:
    """The images that a run sends to a service, with those of its set-up and without retries."""

    fixed: int
    """Those that do not depend on what the model answers."""
    most: int
    """Also those of the attacks, which end when they succeed, and the second looks at bad photos that fail."""
    budget: int

    @classmethod
    def of(cls, setup: Setup) -> "Queries":
        assert setup.network.service is not None
        beside = setup.network.service.probes + _stored_cases(setup)
        most = beside + expected_queries(setup) + _second_looks(setup)
        return cls(beside + queries_without_attack(setup), most, setup.config.budget)

    def __add__(self, other: "Queries") -> "Queries":
        return Queries(self.fixed + other.fixed, self.most + other.most, self.budget)

    @property
    def text(self) -> str:
        more = f" (and up to {self.most - self.fixed:,} more to seek and confirm failures)"
        return f"about {self.fixed:,} queries{more * (self.most > self.fixed)}"

    @property
    def shortfall(self) -> str | None:
        fix = f"pass --budget {self.most}, or test less with --limit, --only or --queries"
        if self.fixed > self.budget:
            return f"The run needs {self.text}, and its budget is {self.budget:,}: {fix}."
        if self.most > self.budget:
            return f"The run may stop at its budget until you raise it. To be sure, {fix}."
        return None

    def sentence(self, url: str) -> str:
        return f"The run will send {self.text} to {url}. A query is one image, and the budget is {self.budget:,}."


def _stored_cases(setup: Setup) -> int:
    """A library's cases are replayed, after a check of the classes on some of its clean images."""
    if not (setup.config.cases and is_library(setup.config.cases)):
        return 0
    with open_library(setup.config.cases) as library:
        cases = len(library.entries())
    return min(cases, SAMPLE_IMAGES) * setup.prepared.model.draws + cases * _verdict(setup)


def _second_looks(setup: Setup) -> int:
    """For the confidence at each kind's two mildest strengths, and for any bad photo that is saved as a case."""
    as_cases = natural_passes(setup) * _verdict(setup) if setup.config.cases else 0
    return len(setup.test) * (2 * len(natural_header(setup).natural) + as_cases)


def _verdict(setup: Setup) -> int:
    return DRAWS if setup.record.random else 1


def planned_queries(setups: Sequence[Setup]) -> Queries | None:
    """Over a run's test sets. One that cannot fit its budget is refused before more is spent on it."""
    if setups[0].network.service is None:
        return None
    queries: Queries = reduce(operator.add, map(Queries.of, setups))
    if queries.fixed > queries.budget:
        raise InputError(queries.shortfall)
    return queries


def served_seconds(setup: Setup, queries: float) -> float:
    """From the rate limit and the time that a reply took."""
    service, config = setup.network.service, setup.config
    assert service is not None
    each = max(1 / config.rate_limit, service.client.latency / config.concurrency)
    return queries / service.batch(setup.record.input) * each


def served_header(setup: Setup) -> ServedHeader:
    service, config = setup.network.service, setup.config
    if service is None:
        return ServedHeader()
    record = ServedRecord(
        url=service.address.shown,
        protocol=service.wire.name,
        sends=service.wire.intake.text,
        replies=service.reading.text,
        partial=service.reading.listed is not None or service.reading.decimals is not None,
        batch=service.batch(setup.record.input),
        concurrency=config.concurrency,
        rate_limit=config.rate_limit if math.isfinite(config.rate_limit) else None,
        budget=config.budget,
        most_queries=Queries.of(setup).most,
    )
    return ServedHeader(served=record)


def announce_queries(setup: Setup, queries: Queries | None) -> None:
    """Runs before the first round, when the model is known to be the stored run's."""
    if (service := setup.network.service) is None or queries is None:
        return
    spent = f"{service.ledger.spent.images:,} are spent so far."
    log.warning(" ".join(filter(None, [queries.sentence(service.address.shown), spent, queries.shortfall])))
    # A random model's earlier answers would pass for fresh draws.
    if setup.prepared.model.draws == 1:
        service.journal = Journal(service.ledger, setup.record.sha256.encode())


def record_queries(setup: Setup, store: Store) -> None:
    """Runs when every set is done, as no answer is needed again."""
    if (service := setup.network.service) is None:
        return
    store.keep(Blob(SENT, 0, Sent(**service.ledger.spent._asdict()).model_dump_json().encode()))
    if service.journal:
        service.journal.clear()
    service.journal = None
