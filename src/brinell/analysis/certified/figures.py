"""Compute this part of the summary."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from brinell.analysis.basics import right_when_clean
from brinell.analysis.certified.layout import Certified, CertifiedFigures, CertifiedPoint, SmoothedAccuracy
from brinell.analysis.statistics import share_of
from brinell.eps import within
from brinell.errors import some
from brinell.store import certified_records as records
from brinell.store.certified_records import BoundsNotes, SmoothingRecord, Verdict, hopeless_text
from brinell.store.run import Array, Run


def certified_figures(run: Run) -> CertifiedFigures:
    record = run.header.certify
    if record is None:
        return CertifiedFigures()
    pieces = [piece for piece in run.pieces if piece.stage == records.CERTIFY]
    passes = sum(piece.passes for piece in pieces)
    if record.smoothing:
        return CertifiedFigures(smoothed=_smoothed(run, record.smoothing, passes))
    return CertifiedFigures(certified=_by_bounds(run, [BoundsNotes(**piece.details) for piece in pieces], passes))


def proved_radii(run: Run) -> Array:
    """The largest that bounds proved of each image, or -1. One obstacle or contradiction withdraws every proof."""
    assert run.attacks
    holds = right_when_clean(run) & (run.attacks.distances > 0) & ~_contradicted(run).any()
    return np.where(holds, _stored_radii(run), -1)


def _stored_radii(run: Run) -> Array:
    """A shard that met an obstacle stores none."""
    proved, count = run.measures.get(records.PROVED, np.empty(0)), len(run.clean.labels)
    return proved if len(proved) == count else np.full(count, -1)


def _contradicted(run: Run) -> Array:
    assert run.attacks
    proved = _stored_radii(run)
    return np.asarray((proved > 0) & within(run.attacks.distances, proved))


def _by_bounds(run: Run, notes: list[BoundsNotes], passes: int) -> Certified:
    assert run.header.attack
    figures = Certified(
        curve=[],
        proved_by={},
        obstacle=next((note.obstacle for note in notes if note.obstacle), None),
        given_up=None,
        checked=sum(note.checked for note in notes),
        contradictions=[run.clean.names[position] for position in np.flatnonzero(_contradicted(run))],
        passes=passes,
    )
    if not (figures.obstacle or figures.contradictions):
        proved, verdicts = proved_radii(run), run.measures[records.PROVED_BY].astype(int)
        by_bounds = (proved >= 0) & (verdicts >= Verdict.INTERVALS)
        stages = Counter(verdicts[by_bounds].tolist())
        figures.curve = _curve(proved, run.header.attack.eps)
        figures.proved_by = {Verdict(stage).title: stages[stage] for stage in sorted(stages)}
        figures.given_up = hopeless_text(notes, float(proved[by_bounds].max(initial=0)))
    return figures


def _smoothed(run: Run, settings: SmoothingRecord, passes: int) -> SmoothedAccuracy:
    answers = run.measures[records.SMOOTHED_ANSWER]
    return SmoothedAccuracy(
        settings=settings,
        curve=_curve(run.measures[records.SMOOTHED_RADIUS], (0, *settings.radii)),
        abstained=int((answers < 0).sum()),
        wrong=int(((answers >= 0) & (answers != run.clean.labels)).sum()),
        passes=passes,
    )


def _curve(proved: Array, radii: Iterable[float]) -> list[CertifiedPoint]:
    shares = {eps: share_of(proved >= eps) for eps in radii}
    return [
        CertifiedPoint(eps=eps, certified=share.count, accuracy=share.rate, interval=share.interval)
        for eps, share in shares.items()
    ]


def certified_doubts(figures: CertifiedFigures) -> list[str]:
    """The reasons why the run is inconclusive."""
    both = figures.certified.contradictions if figures.certified else []
    if not both:
        return []
    return [
        f"ERROR: {len(both):,} image(s) are both certified and broken ({some(both, 3)}), so every certificate of this "
        "run is withdrawn. Either the model does not compute what was traced, or Brinell has a bug: please report it."
    ]
