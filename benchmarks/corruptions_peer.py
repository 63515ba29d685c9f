"""The peer, imagecorruptions-imaug, as its users would call it."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import imagecorruptions
import numpy as np
import torch
from torch import Tensor

from benchmarks.subjects import Subject
from brinell.core.batch import to_bytes
from brinell.core.model import Model

SEVERITIES = range(1, 6)
NAMES = {"additive_brightness" if name == "brightness" else name: name for name in imagecorruptions.corruption_dict}
"""The peer's name for each of Brinell's standard kinds."""
_BATCH = 16

cv2.setNumThreads(1)


def corrupt(pictures: list[np.ndarray], kind: str, severity: int) -> list[np.ndarray]:
    return [imagecorruptions.corrupt(picture, severity, NAMES[kind]) for picture in pictures]


def classify(subject: Subject, images: Tensor) -> np.ndarray:
    with torch.no_grad():
        return torch.cat([subject.forward(part).argmax(1) for part in images.split(_BATCH)]).numpy()


def plain_loop(subject: Subject, kind: str, severities: Sequence[int], model: Model | None = None) -> np.ndarray:
    """Predictions by image and severity. Where time is not measured, a Model gives the same ones sooner."""
    pictures, columns = [to_bytes(image) for image in subject.images], []
    for severity in severities:
        corrupted = torch.from_numpy(np.stack(corrupt(pictures, kind, severity)))
        images = corrupted.permute(0, 3, 1, 2).contiguous() / 255
        columns.append(model.classify(images).numpy() if model else classify(subject, images))
    return np.stack(columns, 1)


def cached_loop(subject: Subject, kind: str, model: Model, folder: Path) -> np.ndarray:
    file = folder / f"{subject.name.replace(':', '_').replace('/', '_')}_{len(subject.images)}_{kind}.npy"
    if not file.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        np.save(file, plain_loop(subject, kind, SEVERITIES, model))
    return np.load(file)
