"""What unknown.html is rendered with."""

from typing import Any, NamedTuple

from brinell.analysis.summary import Summary
from brinell.analysis.unknown.layout import SeenImage
from brinell.report.unknown import charts, wording
from brinell.store.run import Run
from brinell.store.unknown_records import COPIED_PICTURE, SHOWN, TRAINING_PICTURE, pictures_name

_MOST_CLASSES, _MOST_LISTED = 5, 20


class Pair(NamedTuple):
    seen: SeenImage
    test: bytes
    training: bytes


def unknown_section(run: Run, summary: Summary) -> dict[str, Any]:
    detection, reasons = summary.ood_detection, dict[str, list[str]]()
    for detector, reason in (detection.left_out if detection else {}).items():
        reasons.setdefault(reason, []).append(wording.title(detector))
    return {
        "charts": charts,
        "words": wording,
        "left_out": reasons,
        "mistakes": {name: run.blobs.get(pictures_name(name), {}) for name in summary.ood},
        "pairs": _near_pairs(run, summary.train_overlap.images if summary.train_overlap else []),
        "most_classes": _MOST_CLASSES,
        "most_listed": _MOST_LISTED,
    }


def _near_pairs(run: Run, images: list[SeenImage]) -> list[Pair]:
    tests, trainings = run.blobs.get(COPIED_PICTURE, {}), run.blobs.get(TRAINING_PICTURE, {})
    return [
        Pair(seen, tests[seen.position], trainings[seen.training_position])
        for seen in images
        if not seen.exact and seen.position in tests and seen.training_position in trainings
    ][:SHOWN]
