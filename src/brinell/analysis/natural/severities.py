"""The mean corruption error."""

import numpy as np

from brinell.analysis.natural.layout import KindError, Severities
from brinell.analysis.statistics import wilson
from brinell.store.natural_records import SEVERITY_ANSWERS, SeverityRecord
from brinell.store.run import Array, Run

# AlexNet's mean error on the 15 kinds that the benchmark averages (Hendrycks and Dietterich, 2019).
_ALEXNET = {
    "gaussian_noise": 0.8864,
    "shot_noise": 0.8945,
    "impulse_noise": 0.9226,
    "defocus_blur": 0.8199,
    "glass_blur": 0.8263,
    "motion_blur": 0.7859,
    "zoom_blur": 0.7984,
    "snow": 0.8668,
    "frost": 0.8266,
    "fog": 0.8193,
    "additive_brightness": 0.5646,
    "contrast": 0.8532,
    "elastic_transform": 0.6461,
    "pixelate": 0.7178,
    "jpeg_compression": 0.6065,
}


def right_by_severity(run: Run, record: SeverityRecord) -> Array:
    """By image, kind and severity."""
    answers = np.frombuffer(b"".join(run.blobs[SEVERITY_ANSWERS].values()), "<i4")
    return np.asarray(answers.reshape(len(run.clean.labels), len(record.titles), -1) == run.clean.labels[:, None, None])


def corruption_error(run: Run) -> Severities | None:
    header, record = run.header, run.header.severities
    if record is None:
        return None
    wrong = ~right_by_severity(run, record)
    like_imagenet = len(header.classes) == 1000 and header.model.input == (3, 224, 224)
    kinds = {
        name: KindError(
            title=title,
            errors=errors.tolist(),
            mean=errors.mean(),
            in_mean=name in _ALEXNET,
            against_alexnet=errors.mean() / _ALEXNET[name] if like_imagenet and name in _ALEXNET else None,
        )
        for (name, title), errors in zip(record.titles.items(), wrong.mean(0), strict=True)
    }
    per_image = wrong[:, [kind.in_mean for kind in kinds.values()]].mean((1, 2))
    mean, variance = float(per_image.mean()), float(per_image.var())
    # One image's 75 answers go together, so the interval is Wilson's at the sample size that gives their variance.
    size = (len(per_image) - 1) * mean * (1 - mean) / variance if variance > 1e-12 else len(per_image)
    ratios = [kind.against_alexnet for kind in kinds.values() if kind.against_alexnet is not None]
    return Severities(
        standard=record.standard,
        kinds=kinds,
        mean_error=mean,
        interval=wilson(mean, size),
        against_alexnet=sum(ratios) / len(ratios) if ratios else None,
    )
