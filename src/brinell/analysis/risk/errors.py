"""Which errors each test causes, and how grave they are."""

from typing import Any

import numpy as np

from brinell.analysis.risk.layout import AttackErrors, Confusion, CostsNote, ErrorFigures, Errors, SweepErrors
from brinell.analysis.statistics import share_of
from brinell.eps import within
from brinell.store.risk_records import ANY, SEARCHED, SEVERE, SEVERITIES, severe_measures
from brinell.store.run import Array, Run

_NO_ANSWER = -1


class Grader:
    """Grades one answer per test image. Without costs, every error has severity 1."""

    def __init__(self, run: Run) -> None:
        self.run, self.labels, self.costs = run, run.clean.labels, run.header.costs
        listed, classes = self.costs.listed if self.costs else {}, np.arange(len(run.header.classes))
        # Classes that the costs do not name are all graded alike, so one of them stands for the others.
        self._rows = np.where(np.isin(self.labels, [*listed]), self.labels, ANY)
        named = np.isin(classes, [*{answer for row in listed.values() for answer in row}])
        self._columns = np.r_[np.where(named, classes, named.argmin()), _NO_ANSWER]

    def severities(self, answers: Array) -> Array:
        wrong = answers != self.labels
        if self.costs is None:
            return np.asarray(wrong, int)
        kinds = self._pairs(self._rows, self._columns[answers]) * 2 + wrong
        _, firsts, inverse = np.unique(kinds, return_index=True, return_inverse=True)
        return np.array([*map(self.costs.severity, self.labels[firsts].tolist(), answers[firsts].tolist())])[inverse]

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
            "worst": self._worst(answers, severities),
        }

    def _pairs(self, labels: Array, answers: Array) -> Array:
        """One number for each pair of a label and an answer."""
        return np.asarray(labels * len(self._columns) + answers)

    def _worst(self, answers: Array, severities: Array) -> Confusion | None:
        wrong = np.flatnonzero(severities)
        if not len(wrong):
            return None
        pairs, firsts, counts = np.unique(
            self._pairs(self.labels, answers)[wrong], return_index=True, return_counts=True
        )
        when_clean = np.sort(self._pairs(self.labels, self.run.clean.predictions))
        before = np.searchsorted(when_clean, pairs, "right") - np.searchsorted(when_clean, pairs, "left")
        worst = np.lexsort((-firsts, counts, counts - before, severities[wrong[firsts]]))[-1]
        image = wrong[firsts[worst]]
        return Confusion(
            label=self.run.class_name(self.labels[image]),
            prediction=self.run.class_name(answers[image]),
            severity=severities[image] if self.costs else None,
            count=counts[worst],
            clean=before[worst],
            total=(self.labels == self.labels[image]).sum(),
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
