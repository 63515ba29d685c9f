"""The figures of a run's attack."""

import bisect
import math
from collections import Counter

import numpy as np

from brinell.analysis.basics import attacked_images, headline_of, right_when_clean
from brinell.analysis.outsider.tried import outdone_by_queries
from brinell.analysis.statistics import casts_doubt, share_of
from brinell.analysis.summary import Adversarial, AttackAlone, Audit, CurvePoint, PlainPgd
from brinell.eps import within
from brinell.findings import merged
from brinell.store import records
from brinell.store.records import AttackRecord
from brinell.store.run import Array, Attacks, Run

_ALPHA = 0.05


def adversarial_figures(run: Run) -> Adversarial | None:
    record, attacks = run.header.attack, run.attacks
    if record is None or attacks is None:
        return None
    right, attacked = right_when_clean(run), attacked_images(run)
    distances = np.sort(attacks.distances[attacked])
    median = float(distances[(len(distances) - 1) // 2]) if len(distances) else math.inf
    notes = records.search_notes(run.pieces)
    return Adversarial(
        attack=record,
        attacked=int(attacked.sum()),
        curve=[_curve_point(run, attacks, right, attacked, eps) for eps in record.eps],
        median_distance=median if median < math.inf else None,
        passes=_passes(run, records.SEARCH, records.WIDER_SEARCH),
        random_searched=sum(note.random_searched for note in notes),
        findings=[*merged(finding for note in notes for finding in note.findings), *outdone_by_queries(run)],
        plain_pgd=_plain_pgd(run, record, right),
        by_attack=_by_attack(run, record, right),
        audit=_audit(run),
    )


def _passes(run: Run, *stages: str) -> int:
    return sum(piece.passes for piece in run.pieces if piece.stage in stages)


def _standing(right: Array, distances: Array, eps: float) -> int:
    return int((right & ~within(distances, eps)).sum())


def _curve_point(run: Run, attacks: Attacks, right: Array, attacked: Array, eps: float) -> CurvePoint:
    broken, measures = within(attacks.distances, eps), run.measures
    robust = share_of(right & ~broken)
    success = share_of(broken[attacked]) if attacked.any() else None
    plain = confident = expected = None
    if records.WITH_THRESHOLD in measures:
        plain, confident = robust.count, _standing(right & ~broken, measures[records.WITH_THRESHOLD], eps)
    if records.WITHOUT_THRESHOLD in measures:
        plain, confident = _standing(right, measures[records.WITHOUT_THRESHOLD], eps), robust.count
    if records.HELD_CLEAN in measures and run.header.attack and run.header.attack.criterion == "untargeted":
        expected = float(np.where(broken, measures[records.HELD_ATTACKED], measures[records.HELD_CLEAN]).mean())
    return CurvePoint(
        eps=eps,
        robust=robust.count,
        accuracy=robust.rate,
        interval=robust.interval,
        broken=success.count if success else 0,
        asr=success.rate if success else None,
        asr_interval=success.interval if success else None,
        broken_8bit=int((attacked & broken & within(attacks.distances_8bit, eps)).sum()),
        robust_plain=plain,
        robust_confident=confident,
        expected_accuracy=expected,
    )


def _plain_pgd(run: Run, record: AttackRecord, right: Array) -> PlainPgd | None:
    if records.PLAIN_PGD not in run.measures:
        return None
    eps = headline_of(record, run.header.model)
    robust = _standing(right, run.measures[records.PLAIN_PGD], eps)
    return PlainPgd(eps=eps, robust=robust, accuracy=robust / len(right), passes=_passes(run, records.PLAIN_PGD))


def _by_attack(run: Run, record: AttackRecord, right: Array) -> list[AttackAlone]:
    rejected = sum((Counter(note.rejected) for note in records.search_notes(run.pieces)), Counter[str]())
    return [
        AttackAlone(
            name=name,
            single_step=name in record.single_step,
            robust=[_standing(right, run.measures[records.ALONE + name], eps) for eps in record.eps],
            rejected=rejected[name],
        )
        for name in record.names
        if records.ALONE + name in run.measures
    ]


def _audit(run: Run) -> Audit | None:
    audits = records.audit_notes(run.pieces)
    if not audits:
        return None
    last, found = audits[-1], sum(audits[-1].found.values())
    return Audit(
        images=last.images,
        survivors=last.survivors,
        found=found,
        found_by=last.found,
        found_before_widening=sum(audits[0].found.values()) if _passes(run, records.WIDER_SEARCH) else 0,
        most_left=most_breakable(last.survivors, last.images, found) - found,
        significant=casts_doubt(found, last.images),
        settings=last.settings,
        passes=_passes(run, records.AUDIT, records.SECOND_AUDIT),
    )


def most_breakable(population: int, sample: int, found: int) -> int:
    """The 95% upper bound on how many of the population an audit would break (hypergeometric)."""

    def too_many(breakable: int) -> bool:
        ways = sum(math.comb(breakable, k) * math.comb(population - breakable, sample - k) for k in range(found + 1))
        return ways / math.comb(population, sample) < _ALPHA

    return bisect.bisect_left(range(population + 1), True, lo=found, key=too_many) - 1
