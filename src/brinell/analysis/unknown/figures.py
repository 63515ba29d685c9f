"""Compute the figures of unknown inputs."""

from collections import Counter

import numpy as np
from scipy import special

from brinell.analysis.statistics import share_of
from brinell.analysis.unknown.layout import (
    Detection,
    ForcedClass,
    GivenClass,
    Mistake,
    Overlap,
    Unknown,
    UnknownFigures,
    UnknownLabels,
)
from brinell.analysis.unknown.overlap import overlap_caution, train_overlap
from brinell.analysis.unknown.rejection import recommend
from brinell.analysis.unknown.scores import scores_of, separation
from brinell.store.run import Array, Run
from brinell.store.unknown_records import SHOWN, SOFTMAX


def unknown_figures(run: Run) -> UnknownFigures:
    overlap, scored = train_overlap(run), run.header.access != "labels"
    return UnknownFigures(
        ood={name: _unknown(run, name) for name in run.header.ood if scored},
        ood_labels={name: _labels(run, name) for name in run.header.ood if not scored},
        ood_detection=_detection(run, overlap) if run.header.ood else None,
        train_overlap=overlap,
    )


def unknown_cautions(figures: UnknownFigures) -> list[str]:
    overlap = figures.train_overlap
    found = [overlap_caution(overlap)] if overlap and overlap.seen.count else []
    if any(unknown.generated for unknown in figures.ood.values()):
        found.append(
            "The unknown inputs were generated. They are easy cases, and passing them shows little: add --ood."
        )
    return found


def unknown_gaps(run: Run) -> list[str]:
    """What was not tested."""
    header, gaps = run.header, []
    if not header.ood:
        gaps.append("Unknown inputs (left out by --only).")
    if header.ood_generated:
        gaps.append("Real unknown inputs (they need --ood).")
    if header.detectors_left_out:
        gaps.append(f"These detectors of unknown inputs: {', '.join(header.detectors_left_out)}.")
    if header.train:
        return [*gaps, "Test images that occur in training only cropped, shifted or mirrored."]
    return [*gaps, "Whether the test images were kept out of training and validation (it needs --train)."]


def _unknown(run: Run, name: str) -> Unknown:
    header, predictions = run.header, run.ood[name].predictions
    detectors = {each: separation(scores_of(run, each), scores_of(run, each, name)) for each in header.detectors}
    known, log_odds = -scores_of(run, SOFTMAX), -scores_of(run, SOFTMAX, name)
    threshold = special.logit(header.confidence)
    return Unknown(
        data=header.ood[name],
        generated=header.ood_generated,
        threshold=header.confidence,
        confident=share_of(log_odds >= threshold),
        known_confident=share_of(known >= threshold),
        auroc=detectors[SOFTMAX].auroc,
        auroc_interval=detectors[SOFTMAX].auroc_interval,
        detectors=detectors,
        classes=_forced_classes(run, predictions, log_odds >= threshold),
        most_confident=[
            Mistake(
                position=position,
                image=run.ood[name].names[position],
                prediction=run.class_name(predictions[position]),
                confidence=special.expit(log_odds[position]),
            )
            for position in np.argsort(-log_odds, kind="stable")[:SHOWN].tolist()
            if predictions[position] >= 0
        ],
    )


def _labels(run: Run, name: str) -> UnknownLabels:
    classes = [
        GivenClass(name=run.class_name(index), count=count) for index, count in _commonest(run.ood[name].predictions)
    ]
    return UnknownLabels(data=run.header.ood[name], generated=run.header.ood_generated, classes=classes)


def _forced_classes(run: Run, predictions: Array, confident: Array) -> list[ForcedClass]:
    sure = Counter(predictions[confident].tolist())
    return [
        ForcedClass(name=run.class_name(index), count=count, confident=sure[index])
        for index, count in _commonest(predictions)
    ]


def _commonest(predictions: Array) -> list[tuple[int, int]]:
    return Counter(np.sort(predictions[predictions >= 0]).tolist()).most_common()


def _detection(run: Run, overlap: Overlap | None) -> Detection:
    header = run.header
    advice = recommend(run, [image.position for image in overlap.images] if overlap else [])
    return Detection(
        scores=header.detectors,
        left_out=header.detectors_left_out,
        features=header.features,
        features_hidden=header.access != "white-box",
        reject=header.reject,
        rejection=None if isinstance(advice, str) else advice,
        no_rejection=advice if isinstance(advice, str) else None,
    )
