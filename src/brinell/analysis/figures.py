"""Compute a run's summary."""

import math
from typing import Any, Literal

import numpy as np
from scipy import special

from brinell.analysis.caveats import cautions, not_tested, random_searched
from brinell.analysis.knee import find_knee
from brinell.analysis.statistics import auroc, wilson
from brinell.analysis.summary import Adversarial, Clean, CurvePoint, Share, Summary, Sweep, SweepPoint, Unknown
from brinell.eps import within
from brinell.store.run import Answers, Array, Attacks, Run


def summarise(run: Run) -> Summary:
    header, right = run.header, run.clean.predictions == run.clean.labels
    return Summary(
        status="inconclusive" if header.model.unstable else "done",
        cautions=cautions(run),
        clean=Clean(**_accuracy(right), no_answer=int((run.clean.predictions < 0).sum())),
        adversarial=_adversarial(run, right),
        natural={kind: _sweep(run, kind, right) for kind in header.natural},
        ood={name: _unknown(run, name) for name in header.ood},
        not_tested=not_tested(header),
        seconds=round(sum(piece.seconds for piece in run.pieces), 1),
        **header.model_dump(include={"model", "data", "note", "seed", "started", "reused", "device", "versions"}),
    )


def _share(flags: Array) -> Share:
    count, total = int(flags.sum()), len(flags)
    return Share(count=count, total=total, rate=count / total, interval=wilson(count / total, total))


def _accuracy(right: Array) -> dict[str, Any]:
    share = _share(right)
    return {"correct": share.count, "total": share.total, "accuracy": share.rate, "interval": share.interval}


def _adversarial(run: Run, right: Array) -> Adversarial | None:
    if run.header.attack is None or run.attacks is None:
        return None
    distances = np.sort(run.attacks.distances[right])
    median = float(distances[(len(distances) - 1) // 2]) if len(distances) else math.inf
    return Adversarial(
        attack=run.header.attack,
        curve=[_curve_point(run.attacks, right, eps) for eps in run.header.attack.eps],
        median_distance=median if median < math.inf else None,
        passes=sum(piece.passes for piece in run.pieces if piece.stage == "adversarial"),
        random_searched=random_searched(run),
    )


def _curve_point(attacks: Attacks, right: Array, eps: float) -> CurvePoint:
    broken = within(attacks.distances, eps)
    robust = _share(right & ~broken)
    success = _share(broken[right]) if right.any() else None
    return CurvePoint(
        eps=eps,
        robust=robust.count,
        accuracy=robust.rate,
        interval=robust.interval,
        broken=success.count if success else 0,
        asr=success.rate if success else None,
        asr_interval=success.interval if success else None,
        broken_8bit=int((right & broken & within(attacks.distances_8bit, eps)).sum()),
    )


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
        confident=_share(unknown >= threshold),
        known_confident=_share(known >= threshold),
        auroc=area,
        auroc_interval=interval,
    )


def _scores(answers: Answers) -> Array:
    """No answer is the least confident one."""
    return np.where(np.isnan(answers.log_odds), -np.inf, answers.log_odds)
