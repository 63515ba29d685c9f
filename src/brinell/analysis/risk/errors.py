"""Which errors each test causes, and how grave they are."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from brinell.analysis.risk.layout import AttackErrors, Confusion, CostsNote, ErrorFigures, Errors, SweepErrors
from brinell.analysis.statistics import share_of
from brinell.eps import within
from brinell.store.risk_records import SEARCHED, SEVERE, SEVERITIES, severe_measures
from brinell.store.run import Array, Run


class Grader:
    """Grades one answer per test image. Without costs, every error has severity 1."""

    def __init__(self, run: Run) -> None:
        self.run, self.labels, self.costs = run, run.clean.labels, run.header.costs

    def severity(self, label: int, answer: int) -> int:
        return self.costs.severity(label, answer) if self.costs else int(label != answer)

    def severities(self, answers: Array) -> Array:
        # Each distinct pair is graded once. No answer is -1.
        width = len(self.run.header.classes) + 1
        pairs, inverse = np.unique(self.labels * width + answers + 1, return_inverse=True)
        return np.array([self.severity(pair // width, pair % width - 1) for pair in pairs.tolist()])[inverse]

    def severe(self, answers: Array) -> Array | None:
        return self.severities(answers) >= SEVERE if self.costs else None

    def nearest(self, eps: float) -> Array:
        """The answers at the main search's failures within eps."""
        attacks, clean = self.run.attacks, self.run.clean.predictions
        return np.where(within(attacks.distances, eps), attacks.predictions, clean) if attacks else clean

    def gravest(self, eps: float) -> Array:
        """Per image, the gravest answer found within eps."""
        answers = self.nearest(eps)
        for distances, aimed in self.aimed().values():
            other = np.where(within(distances, eps), aimed, answers)
            answers = np.where(self.severities(other) > self.severities(answers), other, answers)
        return answers

    def aimed(self) -> dict[int, tuple[Array, Array]]:
        """By severity, the distances and answers of the targeted searches."""
        measures = self.run.measures
        return {
            severity: (measures[distance], measures[answer].astype(int))
            for severity in SEARCHED
            for distance, answer in [severe_measures(severity)]
            if distance in measures
        }

    def sweep(self, kind: str) -> dict[float, Array]:
        """The answers at each strength but 0."""
        columns = zip(self.run.header.natural[kind].strengths, self.run.natural[kind].T, strict=True)
        return {strength: answers for strength, answers in columns if strength}

    def errors(self, answers: Array) -> dict[str, Any]:
        """The fields of an Errors."""
        severities = self.severities(answers)
        return {
            "wrong": int((severities > 0).sum()),
            "by_severity": [int((severities == level).sum()) for level in SEVERITIES] if self.costs else None,
            "severe": share_of(severities >= SEVERE) if self.costs else None,
            "worst": self._worst(answers),
        }

    def _confusions(self, answers: Array) -> Iterator[tuple[int, int]]:
        wrong = answers != self.labels
        return zip(self.labels[wrong].tolist(), answers[wrong].tolist(), strict=True)

    @cached_property
    def _clean(self) -> Counter[tuple[int, int]]:
        return Counter(self._confusions(self.run.clean.predictions))

    def _worst(self, answers: Array) -> Confusion | None:
        counts = Counter(self._confusions(answers))
        if not counts:
            return None
        pair = max(counts, key=lambda pair: (self.severity(*pair), counts[pair] - self._clean[pair], counts[pair]))
        return Confusion(
            label=self.run.class_name(pair[0]),
            prediction=self.run.class_name(pair[1]),
            severity=self.severity(*pair) if self.costs else None,
            count=counts[pair],
            clean=self._clean[pair],
            total=int((self.labels == pair[0]).sum()),
        )


def error_figures(grader: Grader) -> ErrorFigures:
    run, costs = grader.run, grader.costs
    note = None
    if costs:
        note = CostsNote(source=costs.source, listed=costs.count, default=costs.default, searched=bool(grader.aimed()))
    return ErrorFigures(
        costs=note,
        clean=Errors(**grader.errors(run.clean.predictions)),
        attack=[_under_attack(grader, eps) for eps in (run.header.attack.eps if run.header.attack else ())],
        natural={
            kind: [SweepErrors(strength=at, **grader.errors(answers)) for at, answers in grader.sweep(kind).items()]
            for kind in run.header.natural
        },
    )


def _under_attack(grader: Grader, eps: float) -> AttackErrors:
    nearest = grader.severe(grader.nearest(eps))
    count = None if nearest is None else int(nearest.sum())
    return AttackErrors(eps=eps, severe_nearest=count, **grader.errors(grader.gravest(eps)))
