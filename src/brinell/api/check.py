"""brinell.check"""

import operator
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brinell.api.gating import with_gate
from brinell.config import make_config
from brinell.eps import tiny_eps_note
from brinell.evaluation.estimate import estimate
from brinell.evaluation.header import make_header
from brinell.evaluation.sanity import try_some_images
from brinell.evaluation.served_stage import Queries, served_seconds
from brinell.evaluation.setup import Setup, set_up
from brinell.evaluation.shifted import set_up_shifted
from brinell.execution.staffing import worker_count
from brinell.models.isolation import on_threads
from brinell.store.records import ModelRecord
from brinell.store.risk_records import Costs

# Besides its tasks and the set-up that a check times too: the imports and the report; and the workers' imports.
_FIXED_SECONDS, _SECONDS_TO_START_WORKERS = 6, 6


@dataclass(frozen=True)
class Check:
    model: ModelRecord
    device: str
    classes: tuple[str, ...]
    labels: str
    """How the labels were matched to the classes."""
    images: int
    unknown_images: dict[str, int]
    corruptions: tuple[str, ...]
    costs: Costs | None
    correct: int
    tried: int
    seconds: float
    """A rough estimate of the time that evaluate would take."""
    queries: Queries | None
    """For a model behind a URL, the images that evaluate would send it."""
    remarks: tuple[str, ...]


def check(model: Any, data: Any, *, config: str | Path | None = None, **options: Any) -> Check:
    """Try the arguments of `evaluate` on a few images. Raises InputError where it would refuse them.

    A budget that is too small is only remarked on, as a check is how to learn what a run needs.
    """
    settings, started = make_config(options, config), time.perf_counter()
    with on_threads(settings.threads) as cores, set_up(model, data, settings) as setup:
        for others in setup.ood.values():
            others.batch([0])
        header = with_gate(make_header(setup, dict.fromkeys(setup.datasets, ()), 0), setup.config)
        correct, tried = try_some_images(setup)
        fixed_seconds = _FIXED_SECONDS + time.perf_counter() - started
        seconds, queries = _costs(setup, model, cores, correct / tried)
        if setup.config.shifted is not None:
            with set_up_shifted(model, setup) as shifted:
                more_seconds, more_queries = _costs(shifted, model, cores, operator.truediv(*try_some_images(shifted)))
            seconds, queries = seconds + more_seconds, queries and more_queries and queries + more_queries
        remarks = [*setup.test.source.notes, tiny_eps_note(setup.config.eps, setup.config.norm)]
        remarks += [queries.sentence(setup.record.name), queries.shortfall] if queries else []
        return Check(
            setup.record,
            str(setup.prepared.model.device),
            setup.labelling.classes,
            setup.labelling.origin,
            len(setup.test),
            {name: len(others) for name, others in setup.ood.items() if setup.config.ood},
            tuple(header.natural),
            header.costs,
            correct,
            tried,
            fixed_seconds + seconds,
            queries,
            tuple(filter(None, remarks)),
        )


def _costs(setup: Setup, model: Any, cores: int, accuracy: float) -> tuple[float, Queries | None]:
    if setup.network.service is None:
        work = estimate(setup, accuracy)
        workers = worker_count(setup, model, cores, work.seconds)
        return work.seconds(workers) + _SECONDS_TO_START_WORKERS * (workers > 1), None
    queries = Queries.of(setup)
    return served_seconds(setup, queries.fixed + accuracy * (queries.most - queries.fixed)), queries
