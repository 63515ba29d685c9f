"""What a replay sends to a model behind a URL."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from brinell.errors import InputError
from brinell.evaluation.case_replay import SAMPLE_IMAGES, Verdict
from brinell.evaluation.case_verdicts import DRAWS
from brinell.evaluation.served_stage import log
from brinell.evaluation.setup import Setup
from brinell.models.affordable import affordable
from brinell.models.served.ledger import Journal, Ledger
from brinell.store.case_records import ADVERSARIAL
from brinell.store.library import Entry


def within_budget(setup: Setup, entries: Sequence[Entry]) -> Setup:
    """Cut the default queries to fit, and announce them. The worst case must fit."""
    service, threat, budget = setup.network.service, setup.threat, setup.config.budget
    if service is None or threat.queries is None:
        return setup
    draws, attacked = threat.model.draws, sum(entry.case.test == ADVERSARIAL for entry in entries)
    # The draws of a verdict also cover the try of an old perturbation.
    each = DRAWS + draws if draws > 1 else 1
    fixed = min(len(entries), SAMPLE_IMAGES) * draws + (len(entries) + attacked) * each
    queries = threat.queries
    if attacked and not setup.config.queries:
        queries = max(affordable(service, queries, attacked, fixed), threat.least_queries)
    most = service.probes + fixed + attacked * queries
    if most > budget:
        raise InputError(
            f"The replay may need {most:,} queries, and its budget is {budget:,}: "
            f"pass --budget {most} --queries {queries}, or fewer --queries."
        )
    log.warning(
        f"The replay will send at most {most:,} queries to {service.address.shown}, with up to {queries:,} for each "
        f"fresh attack. A query is one image, and the budget is {budget:,}."
    )
    return dataclasses.replace(setup, threat=threat.within(queries))


@contextmanager
def resumable(setup: Setup, folder: Path | None, verdicts: Sequence[Verdict]) -> Iterator[None]:
    """Keep a service's answers in `folder` until the block ends well, so that a repeat does not pay for them again."""
    # A random model's earlier answers would pass for fresh draws.
    if folder is None or (service := setup.network.service) is None or setup.record.random:
        yield
        return
    # The next release has the same URL, and may give the same labels to the few images behind the hash.
    model = hashlib.sha256(repr((setup.record.sha256, [verdict.prediction for verdict in verdicts])).encode())
    service.journal = journal = Journal(Ledger(folder, setup.config.budget), model.digest())
    yield
    journal.clear()
