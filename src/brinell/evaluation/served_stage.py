"""What a run plans and notes about a model behind a URL."""

import logging
import math
from dataclasses import dataclass

from brinell.errors import InputError
from brinell.evaluation.estimate import expected_queries
from brinell.evaluation.query_plan import queries_without_attack
from brinell.evaluation.setup import Setup
from brinell.models.served.ledger import Journal
from brinell.store.database import Store
from brinell.store.records import Blob
from brinell.store.served_records import SENT, Sent, ServedHeader, ServedRecord

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Queries:
    """The images that a run sends to a service, with those of its set-up and without retries."""

    fixed: int
    """Those of every test but the attacks, which end when they succeed."""
    most: int
    budget: int

    @classmethod
    def of(cls, setup: Setup) -> "Queries":
        assert setup.network.service is not None
        probes = setup.network.service.probes
        return cls(probes + queries_without_attack(setup), probes + expected_queries(setup), setup.config.budget)

    def __add__(self, other: "Queries") -> "Queries":
        return Queries(self.fixed + other.fixed, self.most + other.most, self.budget)

    @property
    def text(self) -> str:
        if self.fixed == self.most:
            return f"at most {self.most:,} queries"
        return f"about {self.fixed:,} queries (and up to {self.most - self.fixed:,} more for the attacks)"

    @property
    def shortfall(self) -> str | None:
        fix = f"pass --budget {self.most}, or test less with --limit, --only or --queries"
        if self.fixed > self.budget:
            return f"The run needs {self.text}, and its budget is {self.budget:,}: {fix}."
        if self.most > self.budget:
            return f"If few attacks end early, the run stops at its budget until you raise it. To be sure, {fix}."
        return None

    def sentence(self, url: str) -> str:
        return f"The run will send {self.text} to {url}. A query is one image, and the budget is {self.budget:,}."


def refuse_over_budget(setup: Setup) -> None:
    if service := setup.network.service:
        queries = Queries.of(setup)
        needed = Queries(*service.planned, queries.budget) + queries
        service.planned = needed.fixed, needed.most
        if needed.fixed > needed.budget:
            raise InputError(needed.shortfall)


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
    if setup.prepared.model.access == "labels" and config.max_ood_acceptance:
        raise InputError("A label alone shows no confidence to set a limit on: leave out --max-ood-acceptance.")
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


def announce_queries(setup: Setup) -> None:
    """Runs before the first round, when the model is known to be the stored run's."""
    if (service := setup.network.service) is None:
        return
    queries, spent = Queries.of(setup), service.ledger.spent.images
    sentences = [queries.sentence(service.address.shown), f"{spent:,} are spent so far.", queries.shortfall]
    log.warning(" ".join(filter(None, sentences)))
    # A random model's earlier answers would pass for fresh draws.
    if setup.prepared.model.draws == 1:
        service.journal = Journal(service.ledger, f"{setup.record.sha256} {setup.test.source.name}".encode())


def record_queries(setup: Setup, store: Store) -> None:
    """Runs after the last round."""
    if (service := setup.network.service) is None:
        return
    store.keep(Blob(SENT, 0, Sent(**service.ledger.spent._asdict()).model_dump_json().encode()))
    if service.journal:
        service.journal.clear()
    service.journal = None
