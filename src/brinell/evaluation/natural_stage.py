"""The sweeps over bad photos."""

import torch

from brinell.corruptions.catalogue import CORRUPTIONS
from brinell.evaluation.setup import Setup
from brinell.evaluation.task import Task, Work, per_shard
from brinell.store.natural_records import NaturalHeader, SweepRecord
from brinell.store.records import Corrupted


def natural_header(setup: Setup) -> NaturalHeader:
    side = min(setup.test.shaping.size)
    return NaturalHeader(
        natural={
            name: SweepRecord(title=kind.title, unit=kind.unit, strengths=kind.sweep(side))
            for name, kind in CORRUPTIONS.items()
            if "natural" in setup.config.only
        }
    )


def natural_passes(setup: Setup) -> int:
    """Forward passes per test image."""
    return sum(len(sweep.strengths) for sweep in natural_header(setup).natural.values())


def natural_tasks(setup: Setup) -> list[Task]:
    return per_shard(setup, "natural", _sweep) if "natural" in setup.config.only else []


def _sweep(work: Work) -> None:
    model, batch = work.setup.prepared.model, work.batch
    done, total = 0, natural_passes(work.setup)
    for kind, record in natural_header(work.setup).natural.items():
        columns = []
        for strength in record.strengths:
            columns.append(model.classify(CORRUPTIONS[kind].apply(batch.images, strength, work.seed)))
            work.on_progress((done := done + 1) / total)
        table = torch.stack(columns, 1).cpu().numpy().astype("<i4")
        work.piece.rows += [Corrupted(kind, at, row.tobytes()) for at, row in zip(batch.ids, table, strict=True)]
