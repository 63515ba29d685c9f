"""Compute a run's summary."""

from typing import Any, Literal

import numpy as np
from scipy import special

from brinell.analysis.adversarial import adversarial_figures
from brinell.analysis.caveats import cautions, doubts, not_tested
from brinell.analysis.checklist import checklist
from brinell.analysis.knee import find_knee
from brinell.analysis.statistics import auroc, share_of
from brinell.analysis.summary import Clean, Summary, Sweep, SweepPoint, Unknown
from brinell.store.run import Answers, Array, Run


def summarise(run: Run) -> Summary:
    header, right = run.header, run.clean.predictions == run.clean.labels
    adversarial = adversarial_figures(run, right)
    return Summary(
        status="inconclusive" if any(doubts(header, adversarial)) else "done",
        cautions=cautions(run, adversarial),
        clean=Clean(**_accuracy(right), no_answer=int((run.clean.predictions < 0).sum())),
        adversarial=adversarial,
        natural={kind: _sweep(run, kind, right) for kind in header.natural},
        ood={name: _unknown(run, name) for name in header.ood},
        checklist=checklist(header, adversarial),
        not_tested=not_tested(header),
        seconds=round(sum(piece.seconds for piece in run.pieces), 1),
        **header.model_dump(include={"model", "data", "note", "seed", "started", "reused", "device", "versions"}),
    )


def _accuracy(right: Array) -> dict[str, Any]:
    share = share_of(right)
    return {"correct": share.count, "total": share.total, "accuracy": share.rate, "interval": share.interval}


def _sweep(run: Run, kind: str, clean: Array) -> Sweep:
    record = run.header.natural[kind]
    right = {0.0: clean} | dict(zip(record.strengths, run.clean.labels == run.natural[kind].T, strict=True))
    directions: dict[Literal["down", "up"], list[float]] = {
        "down": sorted((strength for strength in right if strength <= 0), reverse=True),
        "up": sorted(strength for strength in right if strength >= 0),
    }
    knees = {
        direction: find_knee(strengths, np.stack([right[strength] for strength in strengths], 1))
        for direction, strengths in directions.items()
        if len(strengths) > 1
    }
    return Sweep(
        title=record.title,
        unit=record.unit,
        curve=[SweepPoint(strength=strength, **_accuracy(right[strength])) for strength in sorted(right)],
        knee=min((knee for knee in knees.values() if knee is not None), key=abs, default=None),
        knees=knees,
    )


def _unknown(run: Run, name: str) -> Unknown:
    known, unknown = _scores(run.clean), _scores(run.ood[name])
    area, interval = auroc(known, unknown)
    threshold = special.logit(run.header.confidence)
    return Unknown(
        data=run.header.ood[name],
        threshold=run.header.confidence,
        confident=share_of(unknown >= threshold),
        known_confident=share_of(known >= threshold),
        auroc=area,
        auroc_interval=interval,
    )


def _scores(answers: Answers) -> Array:
    """No answer is the least confident one."""
    return np.where(np.isnan(answers.log_odds), -np.inf, answers.log_odds)
