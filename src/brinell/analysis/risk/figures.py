"""Compute what the errors cost, and the verdict."""

import numpy as np

from brinell.analysis.risk.errors import Grader, error_figures
from brinell.analysis.risk.layout import ClassFigures, RiskFigures, ViewName
from brinell.analysis.risk.limits import Limits
from brinell.analysis.risk.verdict import make_verdict
from brinell.analysis.risk.views import Outcome, outcomes
from brinell.analysis.summary import Measured
from brinell.store.run import Array, Run


def risk_figures(run: Run, measured: Measured) -> RiskFigures:
    grader = Grader(run)
    found = outcomes(grader, Limits.of(run.header))
    return RiskFigures(
        verdict=make_verdict(run.header, measured, found),
        errors=error_figures(grader),
        per_class=_per_class(run, found),
    )


def _per_class(run: Run, found: dict[ViewName, Outcome]) -> list[ClassFigures]:
    labels, totals = run.clean.labels, np.bincount(run.clean.labels)

    def by_class(flags: Array) -> Array:
        return np.bincount(labels[flags], minlength=len(totals))

    found = {name: outcome for name, outcome in found.items() if len(outcome.right) == len(labels)}
    right = {name: by_class(outcome.right) for name, outcome in found.items()}
    severe = {name: by_class(outcome.severe) for name, outcome in found.items() if outcome.severe is not None}
    return [
        ClassFigures(
            name=run.class_name(label),
            total=int(totals[label]),
            right={name: int(counts[label]) for name, counts in right.items()},
            severe={name: int(counts[label]) for name, counts in severe.items()},
        )
        for label in totals.nonzero()[0].tolist()
    ]
