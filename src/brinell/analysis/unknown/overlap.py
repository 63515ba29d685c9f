"""Test images that also occur in training."""

import numpy as np

from brinell.analysis.basics import right_when_clean
from brinell.analysis.layout import Accuracy
from brinell.analysis.statistics import accuracy_of, share_of
from brinell.analysis.unknown.layout import Overlap, SeenImage
from brinell.store.run import Run
from brinell.store.unknown_records import COPIES, COPY_LIST, Copy


def train_overlap(run: Run) -> Overlap | None:
    if run.header.train is None:
        return None
    found = [copy for content in run.blobs.get(COPIES, {}).values() for copy in COPY_LIST.validate_json(content)]
    closest: dict[int, Copy] = {}
    for copy in sorted(found, key=lambda copy: (not copy.exact, copy.difference, copy.test, copy.training)):
        closest.setdefault(copy.test, copy)
    seen = np.isin(np.arange(run.header.data.images), [*closest])
    right = right_when_clean(run)[~seen]
    return Overlap(
        train=run.header.train,
        seen=share_of(seen),
        exact=sum(copy.exact for copy in closest.values()),
        images=[
            SeenImage(
                position=copy.test,
                image=run.clean.names[copy.test],
                training_position=copy.training,
                training_image=copy.training_name,
                exact=copy.exact,
                difference=copy.difference,
            )
            for copy in closest.values()
        ],
        clean_without=Accuracy(**accuracy_of(right)) if len(right) else None,
    )


def overlap_caution(overlap: Overlap) -> str:
    seen, others = overlap.seen, overlap.clean_without
    rest = f" On the others the model is right on {others.correct:,} of {others.total:,}." if others else ""
    return (
        f"{seen.count:,} of {seen.total:,} test images also occur in training ({overlap.exact:,} exactly, "
        f"{seen.count - overlap.exact:,} nearly), so the figures may be too good.{rest}"
    )
