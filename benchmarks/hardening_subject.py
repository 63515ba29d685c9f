"""The network and the images on which hardening is measured."""

import gzip
from pathlib import Path

import numpy as np
from torch import nn

EPS = 0.1


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 16, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 7 * 7, 100),
        nn.ReLU(),
        nn.Linear(100, 10),
    )


def read_fashion(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Images (uint8, NHWC) and labels of the part "train" or "t10k", from the data set's own IDX files."""
    images = np.frombuffer(gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return images.reshape(-1, 28, 28, 1), labels.astype(np.int64)
