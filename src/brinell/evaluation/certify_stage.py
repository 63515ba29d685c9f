"""Prove images robust, of those that no attack has broken; or certify the smoothed classifier."""

import time

import torch
from torch import Tensor

from brinell.certification import bounds
from brinell.certification.graph import Graph, NoBoundsError
from brinell.certification.sequential import VoteTest, out_of_reach, within_reach
from brinell.certification.smoothing import Noise, check_smoothable, needs_clipping, smooth
from brinell.certification.subject import graph_of
from brinell.evaluation.setup import Setup
from brinell.evaluation.so_far import SoFar
from brinell.evaluation.task import Task, Work, per_shard
from brinell.store import certified_records as records
from brinell.store.certified_records import BoundsNotes, CertifiedHeader, CertifyRecord, SmoothingRecord
from brinell.store.records import Measure

# Where the run's radii are not in L2, those of smoothing are these multiples of sigma.
_SIGMAS = (0.5, 1, 1.5, 2, 2.5, 3)
# Guesses, per image. On a network that takes more seconds for a pass, bounds are mostly given up at once.
_DRAWS_PER_RADIUS, _PASSES_OF_BOUNDS, _SLOWEST_BOUNDED_PASS = 700, 5000, 0.001


def certified_header(setup: Setup) -> CertifiedHeader:
    method = setup.config.certification
    if method is None:
        return CertifiedHeader()
    record, image = CertifyRecord(method=method, version=bounds.VERSION), setup.test.batch(range(1)).images
    image = image.to(setup.prepared.model.device)
    if method == "smoothing":
        record.smoothing = _smoothing(setup, image)
    else:
        try:
            _graph(setup, image)
        except NoBoundsError as error:
            record.obstacle = error.reason
    return CertifiedHeader(certify=record)


def certify_tasks(setup: Setup, so_far: SoFar) -> list[Task]:
    method = setup.config.certification
    return per_shard(setup, records.CERTIFY, _bound if method == "bounds" else _smooth) if method else []


def certify_seconds(setup: Setup, accuracy: float) -> float:
    """For the estimate of a run's time."""
    config, model, count = setup.config, setup.prepared.model, len(setup.test)
    if not config.certification:
        return 0
    images = setup.test.batch(range(min(model.batch_size, count))).images.to(model.device)
    started = time.perf_counter()
    model.draw(images).cpu()
    forward = (time.perf_counter() - started) / len(images)
    if config.certification == "smoothing":
        return count * min(_DRAWS_PER_RADIUS * len(_radii(setup)[0]), config.most_draws) * forward
    return count * accuracy * _PASSES_OF_BOUNDS * forward if forward < _SLOWEST_BOUNDED_PASS else 0


def _graph(setup: Setup, images: Tensor) -> Graph:
    return graph_of(setup.network, setup.modules, setup.prepared.model, images, setup.config.output)


def _bound(work: Work) -> None:
    setup, batch, config = work.setup, work.batch, work.setup.config
    broken_at = torch.tensor([work.so_far.attacked[at].distance for at in batch.ids], dtype=torch.float64)
    try:
        proofs = bounds.prove(
            _graph(setup, batch.images),
            setup.prepared.model,
            batch.images,
            setup.threat.goal(batch.labels),
            grid=config.eps,
            norm=config.norm,
            effort=config.effort,
            broken_at=broken_at,
            on_progress=work.on_progress,
        )
    except NoBoundsError as error:
        work.piece.details = BoundsNotes(obstacle=error.reason).model_dump()
        return
    work.piece.details = proofs.notes.model_dump()
    _measure(work, {records.PROVED: proofs.radius, records.PROVED_BY: proofs.verdicts})


def _radii(setup: Setup) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Those that the draws can reach, and those of the user's that they cannot."""
    config = setup.config
    assert config.sigma
    wanted = [eps for eps in config.eps if eps] if config.norm == "l2" else []
    radii = wanted or [round(share * config.sigma, 12) for share in _SIGMAS]
    reached = within_reach(config.sigma, radii, config.smoothing_alpha, config.most_draws)
    if not reached:
        raise out_of_reach(config.sigma, radii[:1], config.smoothing_alpha, config.most_draws)
    return reached, tuple(wanted[len(reached) :])


def _smoothing(setup: Setup, images: Tensor) -> SmoothingRecord:
    config, model, (radii, beyond) = setup.config, setup.prepared.model, _radii(setup)
    assert config.sigma
    check_smoothable(model)
    return SmoothingRecord(
        sigma=config.sigma,
        alpha=config.smoothing_alpha,
        draws=config.most_draws,
        radii=radii,
        out_of_reach=beyond,
        clipped=needs_clipping(setup.network, model.draw, images),
    )


def _smooth(work: Work) -> None:
    batch, plan = work.batch, _smoothing(work.setup, work.batch.images)
    noise, test = Noise(plan.sigma, plan.clipped), VoteTest(plan.sigma, plan.radii, plan.alpha, plan.draws)
    votes = smooth(work.setup.prepared.model, batch.images, batch.labels, noise, test, work.seed, work.on_progress)
    _measure(work, {records.SMOOTHED_ANSWER: votes.answer, records.SMOOTHED_RADIUS: votes.radius})


def _measure(work: Work, columns: dict[str, Tensor]) -> None:
    for name, values in columns.items():
        work.piece.rows += [Measure(name, *row) for row in zip(work.batch.ids, values.double().tolist(), strict=True)]
