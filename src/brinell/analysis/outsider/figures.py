"""Compute this part of the summary."""

import itertools

import numpy as np

from brinell.analysis.basics import attack_eps
from brinell.analysis.outsider.layout import BlackBox, LabelsOnly, Outsider, OutsiderFigures, QueryPoint
from brinell.analysis.outsider.tried import Tried, beside_white_box, tried_by_access
from brinell.analysis.statistics import share_of
from brinell.config.outsider import Access
from brinell.store.outsider_records import OutsiderNotes
from brinell.store.run import Run


def outsider_figures(run: Run) -> OutsiderFigures:
    tried, eps = tried_by_access(run), attack_eps(run)
    if not tried or eps is None:
        return OutsiderFigures()
    outsiders = {access: _outsider(run, access, images) for access, images in tried.items()}
    black_box = BlackBox(
        access=run.header.access,
        eps=eps,
        scores=outsiders.get("scores"),
        labels=outsiders.get("labels"),
        labels_only=_labels_only(run, tried) if len(tried) > 1 else None,
        beside_white_box=beside_white_box(run),
        surrogates=[*run.header.surrogates],
    )
    return OutsiderFigures(black_box=black_box)


def _outsider(run: Run, access: Access, tried: Tried) -> Outsider:
    needed, limit = tried.needed[tried.attacked], run.header.outsiders[access]
    curve = [QueryPoint(queries=at, success=share_of(needed <= at)) for at in _round_counts(limit) if len(needed)]
    failures = needed[np.isfinite(needed)]
    return Outsider(
        images=len(tried.positions),
        queries=limit,
        success=curve[-1].success if curve else None,
        median_queries=float(np.median(failures)) if len(failures) else None,
        by_queries=curve,
        spent=int(tried.spent.sum()),
        learned=any(access in OutsiderNotes(**piece.details).learned_with for piece in run.pieces),
    )


def _round_counts(limit: int) -> list[int]:
    """2, 5, 10, 20 and so on, and then the limit."""
    steps = (step * 10**power for power in itertools.count() for step in (2, 5, 10))
    return [*itertools.takewhile(lambda count: count < 0.8 * limit, steps), limit]


def _labels_only(run: Run, tried: dict[Access, Tried]) -> LabelsOnly:
    scores, labels, queries = tried["scores"], tried["labels"], min(run.header.outsiders.values())
    same_images = np.isin(scores.positions, labels.positions)
    return LabelsOnly(
        attacked=int(labels.attacked.sum()),
        queries=queries,
        with_scores=int((scores.needed[same_images] <= queries).sum()),
        with_labels=int((labels.needed <= queries).sum()),
    )
